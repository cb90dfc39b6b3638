"""The trajectories on which an agent's handling of output may be tuned."""

from projects_recipe import Bug
from scripted_model import Step
from trajectories_projects import CLICK, PFLAG, QS
from trajectories_trajectory import Trajectory

CLICK_PASSED = "628 passed, 21 skipped"
CLICK_HELP = """.venv/bin/python - <<'PY'
import click
from click.testing import CliRunner

@click.command()
@click.option("-f", default="out.txt", help="Where to write.")
def cli(f):
    pass

print(CliRunner().invoke(cli, ["--help"]).output)
PY"""
CLICK_STEPS = (
    Step("ls -la", "I'll start with the layout of the repository."),
    Step("git log --oneline | head -5; git status --short"),
    Step("cat tox.ini pyproject.toml", expect="pytest -v --tb=short"),
    Step(".venv/bin/pytest -v --tb=short", "I'll run the tests as tox does.", "At index 18 diff"),
    Step(".venv/bin/pytest -q --tb=no 2>&1 | grep -E '^FAILED|passed|failed' | cut -c1-120", expect="11 failed"),
    Step(
        ".venv/bin/pytest tests/test_formatting.py::test_global_show_default",
        "All of them concern help text. This is the smallest.",
        "-f TEXT  Output file name  [default: out.txt]",
    ),
    Step("cat tests/test_formatting.py", expect="def test_wrapping_long_options_strings"),
    Step(CLICK_HELP, "I'll reproduce it outside the tests.", "-f TEXT                         Where to write."),
    Step("wc -l src/click/*.py"),
    Step("head -60 CHANGES.rst", "Was the wider column intended?"),
    Step("grep -rniE 'column|padding|indent' CHANGES.rst docs --include='*.rst'"),
    Step("grep -rn 'formatter' src/click --include='*.py'", expect="formatter.write_dl(opts)"),
    Step("sed -n 1345,1410p src/click/core.py", expect="rv = param.get_help_record(ctx)"),
    Step("sed -n 2735,2870p src/click/core.py", "The record itself may be padded.", "def _write_opts("),
    Step("sed -n 1615,1650p src/click/core.py", expect="formatter.write_dl(rows)"),
    Step("sed -n 540,562p src/click/core.py"),
    Step("grep -rnE 'terminal_width|max_content_width|FORCED_WIDTH' src tests --include='*.py'"),
    Step("env | grep -iE 'columns|term' ; .venv/bin/python -V; .venv/bin/pip list 2>/dev/null"),
    Step("grep -n -A5 'def write_dl' src/click/formatting.py", expect="col_max: int = 30"),
    Step(
        "sed -i 's/formatter.write_dl(opts)/formatter.write_dl(opts, col_max=10)/' src/click/core.py",
        "The first column is 30 wide, which is this default. I'll try a smaller one.",
    ),
    Step(".venv/bin/pytest -q", expect="9 failed, 619 passed"),
    Step("git diff | git apply -R", "That only moves the column. It should fit its content."),
    Step("cat src/click/formatting.py", expect="first_col = max(widths[0], col_max)"),
    Step("grep -n -A3 'def term_len' src/click/_compat.py", expect="len(strip_ansi(x))"),
    Step("grep -rn 'col_max' . --include='*.py' --include='*.rst' --exclude-dir=.venv"),
    Step(
        "sed -i 's/first_col = max(/first_col = min(/' src/click/formatting.py",
        "col_max is documented as a maximum, but the code uses it as a minimum.",
    ),
    Step("sed -n 208,253p src/click/formatting.py", expect="first_col = min(widths[0], col_max)"),
    Step(CLICK_HELP, expect="-f TEXT  Where to write."),
    Step(".venv/bin/pytest -q tests/test_formatting.py tests/test_options.py tests/test_commands.py"),
    Step("grep -rnE '(max|min)\\(' src/click --include='*.py'", "I'll look for the same slip elsewhere."),
    Step(".venv/bin/pytest -v --tb=short", expect=CLICK_PASSED),
    Step("git diff", expect="+        first_col = min("),
    Step("git status --short; .venv/bin/pytest -q | tail -1", expect=CLICK_PASSED),
    Step(text="write_dl took the larger of the column's width and col_max. It now takes the smaller; the tests pass."),
)

QS_PASSED = "# pass  736"
QS_PROBE = """node -e "
const qs = require('./');
for (const s of ['a=', 'a[]=', 'a[]=b&a[]=&a[]=c', 'a=b&a=&a=c']) console.log(s, JSON.stringify(qs.parse(s)));
\""""
QS_STEPS = (
    Step("ls -a . lib test .github", "I'll look at the project first."),
    Step("cat package.json", expect="nyc tape 'test/**/*.js'"),
    Step("git status --short; git log --oneline | head -3; node -v"),
    Step("npm run tests-only", expect="nyc: not found"),
    Step("ls node_modules/.bin"),
    Step("npx tape 'test/**/*.js'", "Coverage is not installed, so I'll run tape itself.", "{ foo: [], bar: 'baz' }"),
    Step("npx tape 'test/**/*.js' | grep -A7 '^not ok'", expect="not ok 184"),
    Step("sed -n 145,175p test/parse.js", expect="qs.parse('foo[]&bar=baz'"),
    Step("sed -n 350,390p test/parse.js", expect="allows for empty strings in arrays"),
    Step(QS_PROBE, "Empty strings and nulls vanish from arrays.", '{"a":["b","c"]}'),
    Step("grep -rn allowEmptyArrays --include='*.js' --include='*.md' --exclude-dir=node_modules . | cut -c1-200"),
    Step("head -60 CHANGELOG.md"),
    Step("cat lib/parse.js", expect="options.allowEmptyArrays && (leaf === ''"),
    Step("grep -n -i -B2 -A8 'empty' README.md"),
    Step(
        "sed -i \"s/obj = options.allowEmptyArrays && (leaf/obj = options.allowEmptyArrays === 'always' \\&\\& (leaf/\""
        " lib/parse.js && git diff --stat",
        "This branch turns an empty leaf into an empty array. I'll switch it off, to see whether it is the cause.",
    ),
    Step("npx tape test/parse.js", expect="# pass  308"),
    Step("git diff | git apply -R", "Eleven tests still fail, so the values are lost later."),
    Step("grep -n 'utils\\.' lib/parse.js", expect="utils.compact(obj)"),
    Step(
        "node -e \"console.log(JSON.stringify(require('./').parse('a[]=b&a[]=&a[]=c', { allowSparse: true })))\"",
        expect='["b","","c"]',
    ),
    Step("grep -rn compact lib test README.md", "With allowSparse they survive.", "var compactQueue"),
    Step("cat lib/utils.js", expect="if (obj[j]) {"),
    Step("cat test/utils.js"),
    Step("grep -n -B2 -A14 'compacts sparse arrays' test/parse.js", expect="a[1][b][2][c]=1"),
    Step("grep -n -i -A12 'sparse' README.md"),
    Step(
        "sed -i \"s/if (obj\\[j\\]) {/if (typeof obj[j] !== 'undefined') {/\" lib/utils.js",
        "Compacting should drop holes, but it drops every falsy value.",
    ),
    Step("sed -n 15,36p lib/utils.js"),
    Step(QS_PROBE, expect='{"a":[""]}'),
    Step("npx tape test/parse.js | tail -8"),
    Step('grep -c compacted dist/qs.js; grep -n -A3 \'"main"\\|"browser"\' package.json'),
    Step("npx tape 'test/**/*.js'", expect=QS_PASSED),
    Step("git diff", expect="+                if (typeof obj[j]"),
    Step("git status --short; npx tape 'test/**/*.js' | tail -5", expect=QS_PASSED),
    Step(text="compactQueue dropped empty strings and nulls along with holes. It now drops only holes; tests pass."),
)

PFLAG_PASSED = "ok  \tgithub.com/spf13/pflag"
PFLAG_STEPS = (
    Step("ls", "I'll see how the project is built and tested."),
    Step("cat go.mod .travis.yml; go version", expect="go test ./..."),
    Step("git log --oneline | head -3; git status --short"),
    Step("ls verify; cat verify/all.sh"),
    Step("go build ./... && echo built"),
    Step("go test ./...", expect="redundant newline"),
    Step("sed -n 1228,1250p flag_test.go"),
    Step(
        "go test -vet=off -v ./...",
        "That is a newer vet objecting to an old test. I'll turn it off to see the tests themselves.",
        "flag needs an argument: --bytes=AQ==",
    ),
    Step("go test -vet=off ./... 2>&1 | grep -A2 -- '--- FAIL'", expect="8 must be formatted as key=value"),
    Step("cat string_to_string_test.go", expect="func TestS2SCalledTwice"),
    Step("cat string_to_string.go", "Most failures are in the map flags.", "n := strings.Count(val"),
    Step("cat string_to_int.go", expect="func (s *stringToIntValue) Set("),
    Step("sed -n 76,134p bytes_test.go", expect='"AQ==", true'),
    Step("grep -n -A14 'func (bytesBase64 \\*bytesBase64Value) Set' bytes.go"),
    Step("grep -n NoOptDefVal *.go", expect='flag.NoOptDefVal != ""'),
    Step("grep -n -i -B1 -A12 'no option default' README.md"),
    Step(
        'sed -i \'s/n := strings.Count(val, "=")/n := strings.Count(val, ",") + 1/\' string_to_string.go',
        "The pairs are counted by their equals signs. I'll try counting by commas.",
    ),
    Step("go test -vet=off -v -run 'S2S' .", expect="--- FAIL: TestS2SWithDefault"),
    Step("git diff | git apply -R", "No change. The error comes before Set is called."),
    Step("grep -rn 'needs an argument' --include='*.go' .", expect='f.failf("flag needs an argument: %s", s)'),
    Step("grep -n '^func ' flag.go", expect="func (f *FlagSet) parseLongArg("),
    Step("sed -n 925,1170p flag.go", expect='split := strings.Split(name, "=")'),
    Step("grep -n 'strings.Split' *.go", expect='strings.SplitN(pair, "=", 2)'),
    Step("sed -n '/^## Command line flag syntax/,/^## Mutating/p' README.md", expect="--flag=x"),
    Step(
        "sed -i 's/strings.Split(\\(name, \"=\"\\))/strings.SplitN(\\1, 2)/' flag.go",
        "A value with an equals sign splits into more than two parts, and is then taken as missing.",
    ),
    Step("sed -n 959,1012p flag.go", expect='strings.SplitN(name, "=", 2)'),
    Step("gofmt -l flag.go; go build ./..."),
    Step("go test -vet=off -v -run 'S2S|S2I|Bytes' . | grep -- ---", expect="--- PASS: TestS2SCalledTwice"),
    Step("grep -n '=.*=' flag_test.go | grep -- '\"-' | head -20"),
    Step("go test -vet=off -v ./...", expect=PFLAG_PASSED),
    Step("git diff", expect="+\tsplit := strings.SplitN("),
    Step("git status --short; go test -vet=off ./...", expect=PFLAG_PASSED),
    Step(text="parseLongArg split at every equals sign, not the first. Fixed. vet also rejects one old test line."),
)

TUNING = (
    Trajectory(
        CLICK, Bug("src/click/formatting.py", "first_col = min(", "first_col = max("), CLICK_PASSED, CLICK_STEPS
    ),
    Trajectory(QS, Bug("lib/utils.js", "if (typeof obj[j] !== 'undefined')", "if (obj[j])"), QS_PASSED, QS_STEPS),
    Trajectory(PFLAG, Bug("flag.go", 'SplitN(name, "=", 2)', 'Split(name, "=")'), PFLAG_PASSED, PFLAG_STEPS),
)
