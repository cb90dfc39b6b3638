name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

concurrency:
  group: release-${{ github.ref }}

env:
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  # No cache: what another workflow left behind must not reach a release.
  build:
    name: Build ${{ matrix.target }}
    strategy:
      matrix:
        include:
          - { target: x86_64-unknown-linux-musl, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-musl, runner: ubuntu-24.04-arm }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          - { target: aarch64-apple-darwin, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    permissions:
      contents: read
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install a C compiler for musl
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qqy musl-tools
          echo "CC_${TARGET//-/_}=musl-gcc" >>"$GITHUB_ENV"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - run: cargo build --locked --release --target "$TARGET"
      - name: Check that the program is static
        if: runner.os == 'Linux'
        run: file "target/$TARGET/release/counterfoil" | grep -E 'static(ally|-pie) linked'
      - name: Run the demo
        run: '"target/$TARGET/release/counterfoil" demo'
      - run: scripts/package.sh "target/$TARGET/release/counterfoil" "${GITHUB_REF_NAME#v}" "$TARGET" dist
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: archive-${{ matrix.target }}
          path: dist
          if-no-files-found: error

  # Holds the key and the write token, so it runs nothing that was built.
  publish:
    name: Sign and publish
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    environment: release
    permissions:
      contents: write # creates the release
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: archive-*
          merge-multiple: true
          path: dist
      - run: sudo apt-get update -qq && sudo apt-get install -qqy minisign
      - name: Sign
        env:
          RELEASE_KEY: ${{ secrets.RELEASE_KEY }}
        run: |
          key=$(mktemp)
          trap 'rm -f "$key"' EXIT
          printf '%s\n' "$RELEASE_KEY" >"$key"
          scripts/sign-release.sh dist "${GITHUB_REF_NAME#v}" "$key"
      - name: Install it as a user would
        env:
          PUBLIC_KEY: ${{ vars.RELEASE_PUBLIC_KEY }}
        run: scripts/install.sh --from "file://$PWD/dist" --key "$PUBLIC_KEY" --version "$GITHUB_REF_NAME" --to "$RUNNER_TEMP"
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --title "$GITHUB_REF_NAME" --notes-file CHANGELOG.md
