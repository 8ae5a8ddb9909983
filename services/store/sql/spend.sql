-- Budgets for models. Dollars are counted in billionths, and days in UTC.
--
-- A call is charged the most that it can cost before it is sent, and corrected when its usage is
-- known. So a call that is cut off, or whose worker dies, stays charged, as an estimate.

-- Reserves p_input tokens and up to p_output more. The verdict is 'granted', with the output that
-- fits; 'wait', for calls in flight to settle; 'spent' or 'turns', at a limit; or 'fenced'. If the
-- whole output does not fit, the other columns say which limit is in the way, and how much of it is
-- used.
CREATE OR REPLACE FUNCTION spend_reserve(
    p_id uuid, p_run bigint, p_claim uuid, p_turns integer, p_limits spend_limit[], p_model text,
    p_input bigint, p_output bigint, p_least_output bigint, p_input_usd bigint,
    p_output_token_usd bigint, OUT verdict text, OUT output bigint, OUT tightest integer,
    OUT is_dollars boolean, OUT used bigint
) LANGUAGE plpgsql AS $$
DECLARE
    v_today date := (now() AT TIME ZONE 'UTC')::date;
    v_turns integer;
    v_call model_calls;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('errand spend'), 0);
    -- If the call is reserved already, this is a retry after a lost reply.
    SELECT 'granted', tokens - p_input INTO verdict, output FROM model_calls WHERE id = p_id;
    IF FOUND THEN
        RETURN;
    END IF;
    SELECT turns INTO v_turns FROM run_data WHERE id = p_run AND claim_holds(p_run, p_claim);
    verdict := CASE WHEN NOT FOUND THEN 'fenced' WHEN v_turns >= p_turns THEN 'turns' END;
    IF verdict IS NOT NULL THEN
        RETURN;
    END IF;

    SELECT room.output, l.n, room.is_dollars, room.used INTO output, tightest, is_dollars, used
    FROM unnest(p_limits) WITH ORDINALITY l (run, scope, tokens, usd, n)
    LEFT JOIN run_data r ON r.id = l.run
    LEFT JOIN daily_spend d ON (d.day, d.scope) = (v_today, l.scope)
    CROSS JOIN LATERAL (VALUES
        (l.tokens - coalesce(r.tokens, d.tokens, 0) - p_input, false,
            coalesce(r.tokens, d.tokens, 0)),
        (CASE WHEN p_input_usd + p_output_token_usd > 0
            THEN div(l.usd - coalesce(d.usd, 0) - p_input_usd,
            greatest(p_output_token_usd, 1))::bigint END,
            true, coalesce(d.usd, 0))
    ) room (output, is_dollars, used)
    WHERE room.output < p_output
    ORDER BY greatest(room.output, p_least_output - 1), l.n LIMIT 1;

    output := coalesce(output, p_output);
    verdict := CASE
        WHEN EXISTS (
            SELECT FROM model_calls c
            WHERE NOT c.is_settled AND c.day = v_today AND claim_holds(c.run, c.claim)
                AND ((p_limits[tightest]).scope = ANY (c.scopes)
                    OR (p_limits[tightest]).run = ANY (c.runs))
        ) THEN 'wait'
        WHEN output < p_least_output THEN 'spent'
        ELSE 'granted' END;
    IF verdict = 'granted' THEN
        INSERT INTO model_calls (id, run, claim, model, scopes, runs, is_priced)
        SELECT p_id, p_run, p_claim, p_model,
            array_agg(DISTINCT scope) FILTER (WHERE scope IS NOT NULL),
            array_agg(run) FILTER (WHERE run IS NOT NULL), p_input_usd IS NOT NULL
        FROM unnest(p_limits) RETURNING * INTO v_call;
        PERFORM spend_charge(v_call, p_input + output,
            coalesce(p_input_usd + output * p_output_token_usd, 0), 1);
    END IF;
END $$;

-- Replaces a reservation with the real usage; with null tokens it stays. A call that used none was
-- refused, and does not count as a turn. The claim is not checked: the money is spent whichever
-- worker has the run.
CREATE OR REPLACE FUNCTION spend_settle(p_id uuid, p_tokens bigint, p_usd bigint, p_usage text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_call model_calls;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('errand spend'), 0);
    UPDATE model_calls SET is_settled = true, usage = p_usage WHERE id = p_id AND NOT is_settled
    RETURNING * INTO v_call;
    IF FOUND AND p_tokens IS NOT NULL THEN
        PERFORM spend_charge(v_call, p_tokens, p_usd, CASE WHEN p_tokens = 0 THEN -1 ELSE 0 END);
    END IF;
    PERFORM pg_notify('errand', 'settled');
END $$;

-- Sets a call's charge, and moves every total that it counts toward by the difference.
CREATE OR REPLACE FUNCTION spend_charge(
    p_call model_calls, p_tokens bigint, p_usd bigint, p_turns integer
) RETURNS void LANGUAGE sql AS $$
    INSERT INTO daily_spend AS s
    SELECT p_call.day, unnest(p_call.scopes), p_tokens - p_call.tokens, p_usd - p_call.usd
    ON CONFLICT (day, scope) DO UPDATE SET tokens = s.tokens + excluded.tokens,
        usd = s.usd + excluded.usd;
    UPDATE run_data SET tokens = greatest(tokens + p_tokens - p_call.tokens, 0),
        usd = greatest(usd + p_usd - p_call.usd, 0),
        turns = turns + CASE WHEN id = p_call.run THEN p_turns ELSE 0 END
    WHERE id = ANY (p_call.runs);
    UPDATE model_calls SET tokens = p_tokens, usd = p_usd WHERE id = p_call.id;
$$;
