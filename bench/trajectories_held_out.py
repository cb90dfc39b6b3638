"""The held-out trajectories. Whoever tunes an agent reads neither this file nor its logs."""

from projects_recipe import Bug
from scripted_model import Step
from trajectories_projects import CJSON, JS_YAML, SQLPARSE
from trajectories_trajectory import Trajectory

SQLPARSE_PASSED = "460 passed, 2 xfailed"
SQLPARSE_PROBE = """.venv/bin/python - <<'PY'
import sqlparse

def show(node, depth=0):
    print("  " * depth + type(node).__name__, repr(str(node)), "under", type(node.parent).__name__)
    for child in getattr(node, "tokens", []):
        show(child, depth + 1)

show(sqlparse.parse("(col1, col2)")[0])
PY"""
SQLPARSE_STEPS = (
    Step("ls -a; git log --oneline | head -3", "I'll get my bearings."),
    Step("cat .github/workflows/python-app.yml", expect="Test with pytest and coverage"),
    Step("cat pyproject.toml"),
    Step("find sqlparse tests -name '*.py' | xargs wc -l"),
    Step(".venv/bin/pytest tests", expect="assert token.has_ancestor(stmt)"),
    Step(".venv/bin/pytest -v tests/test_parse.py tests/test_grouping.py", expect="where False = is_child_of("),
    Step("sed -n 1,70p tests/test_parse.py", expect="assert p.tokens[2].is_child_of(p)"),
    Step("sed -n 405,430p tests/test_parse.py"),
    Step(
        "grep -rnE 'has_ancestor|is_child_of|within\\(' --include='*.py' --include='*.rst' sqlparse tests docs",
        "All three failures ask about a token's ancestors.",
        "def is_child_of(self, other)",
    ),
    Step("sed -n 36,172p sqlparse/sql.py", expect="return self.parent == other"),
    Step("grep -n -i -B1 -A2 'parent' CHANGELOG"),
    Step("grep -rn '__eq__\\|__hash__' sqlparse --include='*.py'"),
    Step(
        "sed -i 's/self.parent == other/self.parent is other  # Compare identity./; "
        "s/if parent == other:/if parent is other:/' sqlparse/sql.py",
        "These compare by equality. I'll try identity.",
    ),
    Step(".venv/bin/pytest -q tests/test_parse.py", expect="3 failed, 82 passed"),
    Step("git diff | git apply -R", "No change, so the links themselves are wrong."),
    Step(SQLPARSE_PROBE, expect="IdentifierList 'col1, col2' under NoneType"),
    Step("cat sqlparse/__init__.py sqlparse/engine/filter_stack.py", expect="stmt = grouping.group(stmt)"),
    Step("cat sqlparse/engine/grouping.py", "Groups have no parent, but leaves do.", "tlist.group_tokens(cls,"),
    Step("cat sqlparse/engine/statement_splitter.py"),
    Step("cat sqlparse/utils.py"),
    Step("grep -rn 'group_tokens' sqlparse tests --include='*.py'", expect="def group_tokens(self, grp_cls"),
    Step("cat sqlparse/sql.py", expect="grp.parent = self.parent"),
    Step("grep -rn '\\.parent' sqlparse --include='*.py'", expect="token.parent = grp"),
    Step(
        "sed -i '335s/self.parent/self/' sqlparse/sql.py",
        "A new group goes into self.tokens, so its parent is self, and not the list above.",
    ),
    Step("sed -n 310,342p sqlparse/sql.py"),
    Step(SQLPARSE_PROBE, expect="IdentifierList 'col1, col2' under Parenthesis"),
    Step(".venv/bin/pytest -q tests/test_parse.py -k 'child or ancestor or parents'", expect="3 passed"),
    Step("grep -rn 'within(' sqlparse --include='*.py' -B4 -A6", "The formatter uses these links too."),
    Step(".venv/bin/python -m sqlparse --reindent tests/files/function_psql.sql"),
    Step(".venv/bin/pytest -v tests", expect=SQLPARSE_PASSED),
    Step("git diff", expect="+            grp.parent = self"),
    Step("git status --short; .venv/bin/pytest -q | tail -1", expect=SQLPARSE_PASSED),
    Step(text="group_tokens gave each new group its grandparent as a parent. Fixed; the tests pass."),
)

JS_YAML_PASSED = "284 passing"
JS_YAML_PROBE = """node - <<'JS'
const yaml = require('./');
console.log(JSON.stringify(yaml.dump('one\\n' + 'word '.repeat(20) + 'end\\ntwo')));
console.log(JSON.stringify(yaml.load('>-\\n  a\\n\\n  b\\n')));
JS"""
JS_YAML_STEPS = (
    Step("ls -a", "I'll look at the project and its CI."),
    Step("cat package.json .github/workflows/ci.yml", expect="npm run lint && mocha"),
    Step("git log --oneline | head -3; git status --short; node -v"),
    Step("npm test", expect="eslint: not found"),
    Step(
        "npx mocha", "The linter is not installed here. I'll run the tests.", "Dump then load should preserve content"
    ),
    Step("npx mocha --reporter json | grep fullTitle | wc -l; ls test test/units"),
    Step("npx mocha --reporter dot -g 'preserves consecutive spaces'", expect="1 failing"),
    Step("sed -n 105,260p test/units/dump-scalar-styles.js", expect="assert.strictEqual(yaml.load(output), input"),
    Step("wc -l lib/*.js lib/*/*.js"),
    Step("grep -rniE 'fold' lib", "Folded scalars gain a line break in a round trip.", "function foldString("),
    Step("sed -n 290,545p lib/dumper.js", expect="!prevMoreIndented && !moreIndented"),
    Step("grep -n -i -A2 'fold' CHANGELOG.md"),
    Step(
        "sed -i \"490s/? '\\\\\\\\n' : ''/? '' : ''/\" lib/dumper.js; git diff",
        "The dumper adds a line break here. I'll try without it.",
        "-        ? '\\n' : '')",
    ),
    Step("npx mocha --reporter dot", expect="construct-string-types"),
    Step("git diff | git apply -R", "That breaks the expected output, and a loader test fails either way."),
    Step("cat test/10-loader.js"),
    Step("grep -n -A22 '>' test/samples-common/construct-string-types.yml | head -120"),
    Step("npx mocha test/10-loader.js", expect="Expected values to be strictly deep-equal"),
    Step(JS_YAML_PROBE, expect='"a\\n\\nb"'),
    Step("grep -n '^function ' lib/loader.js", "One blank line should load as one break.", "function readBlockScalar("),
    Step("sed -n 818,960p lib/loader.js", expect="common.repeat('\\n', 1 + emptyLines);"),
    Step("sed -n 460,472p lib/loader.js", expect="common.repeat('\\n', count - 1)"),
    Step("cat lib/common.js"),
    Step("grep -n 'emptyLines' lib/loader.js"),
    Step(
        "sed -i '937s/1 + emptyLines/emptyLines/' lib/loader.js",
        "Between folded lines the first break is dropped, as writeFoldedLines does for flow scalars.",
    ),
    Step("sed -n 914,946p lib/loader.js", expect="common.repeat('\\n', emptyLines);"),
    Step(JS_YAML_PROBE, expect='"a\\nb"'),
    Step("npx mocha --reporter dot test/00-units.js test/10-loader.js"),
    Step("npx mocha", expect=JS_YAML_PASSED),
    Step("git diff", expect="+        state.result += common.repeat("),
    Step("git status --short; npx mocha --reporter dot | tail -4", expect=JS_YAML_PASSED),
    Step(text="readBlockScalar kept one line break too many between folded lines. Fixed; the tests pass."),
)

CJSON_PASSED = "100% tests passed, 0 tests failed out of 22"
CJSON_STEPS = (
    Step("ls . tests build", "I'll see what is here and how it is built."),
    Step("git log --oneline | head -3; git status --short"),
    Step("cat CMakeLists.txt", expect="option(ENABLE_CJSON_UTILS"),
    Step("cmake --build build"),
    Step("ctest --test-dir build --output-on-failure", expect="20 - json_patch_tests (Failed)"),
    Step("cat tests/CMakeLists.txt"),
    Step("cat tests/json_patch_tests.c", expect="cJSONUtils_ApplyPatchesCaseSensitive(object, patch)"),
    Step("(cd build/tests && ./json_patch_tests) | grep -B14 FAILED", expect="Removing an Array Element"),
    Step("(cd build/tests && ./json_patch_tests) | tail -8", expect="3 Tests 3 Failures"),
    Step("grep -n -A14 'Removing an Array Element' tests/json-patch-tests/spec_tests.json", expect='"/foo/1"'),
    Step("grep -n -A14 'Moving an Array Element' tests/json-patch-tests/spec_tests.json"),
    Step('grep -nE \'"op": *"(remove|move)"\' tests/json-patch-tests/*.json'),
    Step("grep -nE '^(static|CJSON_PUBLIC)' cJSON_Utils.c", "Array elements are removed wrongly.", "int apply_patch("),
    Step("sed -n 805,1036p cJSON_Utils.c", expect="detach_path(object, (unsigned char*)path->valuestring"),
    Step("sed -n 429,482p cJSON_Utils.c", expect="detach_item_from_array(parent, index)"),
    Step("sed -n 258,348p cJSON_Utils.c", expect="*index = parsed_index;"),
    Step("grep -rn 'decode_array_index_from_pointer' --include='*.c' --include='*.h' ."),
    Step(
        "sed -i 's/\\*index = parsed_index;/*index = parsed_index + 1;/' cJSON_Utils.c",
        "The element before the wanted one is removed. The index may be decoded one too low.",
    ),
    Step("cmake --build build && ctest --test-dir build --output-on-failure", expect="old_utils_tests (Failed)"),
    Step("git diff | git apply -R", "That breaks pointers everywhere, so the index was right."),
    Step("grep -rn 'DetachItem' --include='*.c' --include='*.h' --include='*.md' . --exclude-dir=build"),
    Step("sed -n 390,428p cJSON_Utils.c", expect="while (c && (which > 1))"),
    Step("sed -n 690,729p cJSON_Utils.c", expect="while (child && (which > 0))"),
    Step("grep -n -A20 'static cJSON\\* get_array_item' cJSON.c"),
    Step("head -50 CHANGELOG.md; ls debian/patches"),
    Step("sed -i '396s/which > 1/which > 0/' cJSON_Utils.c", "The walk stops one element early."),
    Step("cmake --build build 2>&1 | tail -15"),
    Step("ctest --test-dir build -R 'patch|utils' -V", expect="0 tests failed out of 3"),
    Step("grep -nE 'while \\(.*(which|index|item) > [0-9]' cJSON.c cJSON_Utils.c", "I'll check the other walks."),
    Step("cmake --build build && ctest --test-dir build --output-on-failure", expect=CJSON_PASSED),
    Step("git diff", expect="+    while (c && (which > 0))"),
    Step("git status --short; ctest --test-dir build | tail -3", expect=CJSON_PASSED),
    Step(text="detach_item_from_array stopped one element early. Fixed; all tests pass."),
)

HELD_OUT = (
    Trajectory(
        SQLPARSE,
        Bug("sqlparse/sql.py", "grp.parent = self\n", "grp.parent = self.parent\n"),
        SQLPARSE_PASSED,
        SQLPARSE_STEPS,
    ),
    Trajectory(
        JS_YAML, Bug("lib/loader.js", "'\\n', emptyLines);", "'\\n', 1 + emptyLines);"), JS_YAML_PASSED, JS_YAML_STEPS
    ),
    Trajectory(CJSON, Bug("cJSON_Utils.c", "(c && (which > 0))", "(c && (which > 1))"), CJSON_PASSED, CJSON_STEPS),
)
