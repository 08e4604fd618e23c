# Makes a man page from its template. What the programs' --help says is taken from them, so they
# must be on PATH.
#
#   @VERSION@               the variable `version`
#   @FLAGS COMMAND@         a line: that command's flags, under their headings
#   @COMMANDS PROGRAM@      a line: each command of the program, with its own flags
#   @SHARED@                a later line: the flags that all those commands take

function roff(text) {
    gsub(/\\/, "\\e", text)
    gsub(/-/, "\\-", text)
    return "\\&" text
}

# Reads what `COMMAND --help` prints into `lines`, and returns their number.
function read_help(command, lines,    count, line) {
    command = command " --help"
    while ((command | getline line) > 0)
        lines[++count] = line
    close(command)
    if (!count) {
        print "A man page needs the output of `" command "`, which gave none." >"/dev/stderr"
        exit 1
    }
    return count
}

function is_flag(line) {
    return line ~ /^  -/
}

# A flag's line is its name, perhaps a value in capitals or with bars, and then its meaning.
function print_flag(line,    name) {
    match(line, /^  (-., )?--[^ ]+( [^ ]*[A-Z|][^ ]*)?/)
    name = substr(line, 3, RLENGTH - 2)
    line = substr(line, RLENGTH + 1)
    sub(/^ +/, "", line)
    print ".TP\n.B " roff(name) "\n" roff(line)
}

function print_flags(command,    lines, count, i) {
    count = read_help(command, lines)
    for (i = 1; i <= count; i++) {
        if (is_flag(lines[i]))
            print_flag(lines[i])
        else if (sub(/:$/, "", lines[i]) && is_flag(lines[i + 1]))
            print ".SS " roff(lines[i])
    }
}

# Fills `commands`, and counts in `takers` the commands that have each flag's line.
function survey(program,    lines, count, i, words, own, size, j) {
    count = read_help(program, lines)
    for (i = 1; i <= count && lines[i] != "Commands:"; i++)
        continue
    while (split(lines[++i], words)) {
        commands[++command_count] = program " " words[1]
        size = read_help(commands[command_count], own)
        for (j = 1; j <= size; j++)
            takers[own[j]]++
    }
}

function print_command(command, shared,    lines, count, i) {
    count = read_help(command, lines)
    if (!shared) {
        gsub(/^Usage: | \[FLAG\]\.\.\.$/, "", lines[1])
        print ".SS " roff(lines[1]) "\n" roff(lines[2])
    }
    for (i = 3; i <= count; i++)
        if (is_flag(lines[i]) && (takers[lines[i]] == command_count) == shared)
            print_flag(lines[i])
}

function argument(    text) {
    text = $0
    gsub(/^@[A-Z]+ |@$/, "", text)
    return text
}

/^@FLAGS / {
    print_flags(argument())
    next
}

/^@COMMANDS / {
    survey(argument())
    for (n = 1; n <= command_count; n++)
        print_command(commands[n], 0)
    next
}

/^@SHARED@$/ {
    print_command(commands[1], 1)
    next
}

{
    gsub(/@VERSION@/, version)
    print
}
