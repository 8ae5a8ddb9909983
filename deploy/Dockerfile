# From the repository's root: docker build -f deploy/Dockerfile -t errand .

FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --release --bin errand \
    && cp target/release/errand /errand

FROM debian:bookworm-slim
# git and mawk are for the git connector, curl for health checks, and tzdata for schedules.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl git mawk tzdata \
    && rm -rf /var/lib/apt/lists/*

# The owner of a mounted connectors folder, into which the scheduler writes data/ and _log/.
ARG ERRAND_UID=1000
ARG ERRAND_GID=1000
RUN groupadd --non-unique --gid "$ERRAND_GID" errand \
    && useradd --no-log-init --uid "$ERRAND_UID" --gid errand --home-dir /var/lib/errand errand \
    && install -d -m 0700 -o errand -g errand /var/lib/errand /var/lib/errand/connectors

COPY --from=build /errand /usr/local/bin/errand
COPY LICENSE /usr/share/doc/errand/LICENSE
USER $ERRAND_UID:$ERRAND_GID
WORKDIR /var/lib/errand
# With an address to listen on, every role answers /readyz.
ENV ERRAND_HOME=/var/lib/errand ERRAND_LISTEN=0.0.0.0:7878
EXPOSE 7878
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["curl", "--fail", "--silent", "--show-error", "--noproxy", "*", "http://127.0.0.1:7878/readyz"]
ENTRYPOINT ["errand"]
CMD ["serve"]
