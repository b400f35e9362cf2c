#!/bin/sh
# Count the lines of each language in a text.
#
# sh examples/languages.sh lid.176.ftz text.txt
set -e
ftkit predict "$1" "$2" 1 0.5 | sed 's/^__label__//; s/^$/unknown/' | sort | uniq -c | sort -rn
