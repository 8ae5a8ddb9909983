# Turns the listing that commits.sh makes into JSON Lines. A commit is a line "commit SHA", eight
# lines of fields, and then its message, in which every line that is not empty is indented.

BEGIN {
    for (code = 1; code < 32; code++) escaped[sprintf("%c", code)] = sprintf("\\u%04x", code)
    escaped["\""] = "\\\""
    escaped["\\"] = "\\\\"
}

function escape(text,    done) {
    while (match(text, /["\\\001-\037]/)) {
        done = done substr(text, 1, RSTART - 1) escaped[substr(text, RSTART, 1)]
        text = substr(text, RSTART + 1)
    }
    return done text
}

function person(first) {
    return "{\"name\":\"" field[first] "\",\"email\":\"" field[first + 1] "\",\"date\":\"" field[first + 2] "\"}"
}

function flush(    parents) {
    if (sha == "") return
    parents = field[1]
    gsub(/ /, "\",\"", parents)
    print "{\"sha\":\"" sha "\",\"parents\":[" (parents == "" ? "" : "\"" parents "\"") "],\"author\":" person(2) \
        ",\"committer\":" person(5) ",\"subject\":\"" field[8] "\",\"message\":\"" message "\"}"
}

sha != "" && fields < 8 { field[++fields] = escape($0); next }
/^commit / { flush(); sha = $2; fields = 0; message = ""; breaks = ""; next }
$0 == "" { breaks = breaks "\\n"; next }
{ message = message breaks escape(substr($0, 2)); breaks = "\\n" }
END { flush() }
