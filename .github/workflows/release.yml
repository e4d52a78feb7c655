# A tag such as v0.2.0 gives a draft release with a binary and a .deb for each architecture.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, architecture: amd64}
          - {runner: ubuntu-24.04-arm, architecture: arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable --profile minimal
      - run: make deb
      - name: The tag is the version
        run: test "$(target/release/seatrial version)" = "seatrial ${GITHUB_REF_NAME#v}"
      - run: |
          mkdir dist
          cp target/*.deb dist
          cp target/release/seatrial dist/seatrial-linux-${{ matrix.architecture }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          path: dist
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum seatrial* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag --generate-notes ./*
        env:
          GH_TOKEN: ${{ github.token }}
