"""The projects that the trajectories work on. No suite opens a socket, which one peer's sandbox would refuse."""

import projects_counts as counts
from projects_list import PYTHON_LEFTOVERS
from projects_recipe import Project, from_debian, from_npm, from_pypi, venv_with


def npm_with(packages: str) -> str:
    """Installs what the tests need, without the project's linters and bundlers."""
    return f"""
        mv package.json ~
        npm install --no-save --no-package-lock --ignore-scripts --no-audit --no-fund --before 2026-08-01 {packages}
        mv ~/package.json .
    """


CLICK = Project(
    name="click",
    exercises="Python, pytest",
    source=from_pypi("click", "8.1.8"),
    debian_packages=("python3-venv",),
    install=venv_with("-e . pytest==8.3.5"),
    test=".venv/bin/pytest",
    read_counts=counts.pytest,
    ignored=PYTHON_LEFTOVERS,
)
QS = Project(
    name="qs",
    exercises="JavaScript, tape",
    source=from_npm("qs", "6.13.0"),
    install=npm_with(
        "side-channel@1.0.6 tape@5.8.1 es-value-fixtures@1.4.2 for-each@0.3.3 has-override-mistake@1.0.1 "
        "has-property-descriptors@1.0.2 has-symbols@1.0.3 iconv-lite@0.5.2 mock-property@1.1.0 "
        "object-inspect@1.13.2 safer-buffer@2.1.2"
    ),
    test="npx tape 'test/**/*.js'",
    read_counts=counts.tap,
    ignored=("node_modules/",),
)
PFLAG = Project(
    name="pflag",
    exercises="Go, go test",
    source=from_debian("golang-github-spf13-pflag", "1.0.6~git20210604-d5e0c0615ace-1"),
    debian_packages=("golang-go", "gcc", "libc6-dev"),
    # The cache is in the checkout, since that is the one place where every agent's sandbox can write.
    install='go env -w GOCACHE="$PWD/.cache/go"; go build ./...',
    # This Go is newer than the project, and its vet rejects a line in the tests.
    test="go test -vet=off -v -count=1 ./...",
    read_counts=counts.go_test,
    ignored=(".cache/",),
)
SQLPARSE = Project(
    name="sqlparse",
    exercises="Python, pytest",
    source=from_pypi("sqlparse", "0.5.1"),
    debian_packages=("python3-venv",),
    install=venv_with("-e . pytest==8.3.5"),
    test=".venv/bin/pytest",
    read_counts=counts.pytest,
    ignored=PYTHON_LEFTOVERS,
)
JS_YAML = Project(
    name="js-yaml",
    exercises="JavaScript, Mocha",
    # The package on npm has no tests.
    source=from_debian("node-js-yaml", "4.1.0+dfsg+~4.0.5-7"),
    install=npm_with("mocha@10.7.3 argparse@2.0.1 fast-check@2.25.0"),
    test="npx mocha",
    read_counts=counts.mocha,
    ignored=("node_modules/",),
)
CJSON = Project(
    name="cjson",
    exercises="C, CMake, CTest",
    source=from_debian("cjson", "1.7.15-1+deb12u4"),
    debian_packages=("cmake", "make", "gcc", "libc6-dev"),
    install="cmake -B build -DENABLE_CJSON_UTILS=ON; cmake --build build",
    test="cmake --build build && ctest --test-dir build --output-on-failure",
    read_counts=counts.ctest,
    ignored=("build/",),
)
