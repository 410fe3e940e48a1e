# Publishes a release for a tag such as v0.1.0. docs/deployment.md lists the optional secrets.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.100"

jobs:
  test:
    uses: ./.github/workflows/test.yml

  linux:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # A binary needs the glibc that it was built on, or a newer one. Debian 12 has 2.36.
    container: rust:1.100-bookworm
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: apt-get update && apt-get install -y --no-install-recommends jq
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --profile dist --locked --package ara
      - run: packaging/archive target/dist/ara dist
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: dist

  macos:
    strategy:
      matrix:
        runner: [macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    env:
      SIGN: ${{ secrets.MACOS_CERTIFICATES != '' }}
      NOTARIZE: ${{ secrets.MACOS_CERTIFICATES != '' && secrets.NOTARY_KEY != '' }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --profile dist --locked --package ara

      # Before the archive is made, since signing changes the checksum in its manifest.
      - name: Sign the binary
        if: env.SIGN == 'true'
        env:
          CERTIFICATES: ${{ secrets.MACOS_CERTIFICATES }}
          PASSWORD: ${{ secrets.MACOS_CERTIFICATES_PASSWORD }}
        run: |
          keychain=$RUNNER_TEMP/signing.keychain-db
          base64 --decode <<<"$CERTIFICATES" >"$RUNNER_TEMP/signing.p12"
          security create-keychain -p "$PASSWORD" "$keychain"
          security set-keychain-settings -t 3600 "$keychain"
          security unlock-keychain -p "$PASSWORD" "$keychain"
          security import "$RUNNER_TEMP/signing.p12" -P "$PASSWORD" -A -f pkcs12 -k "$keychain"
          security set-key-partition-list -S apple-tool:,apple: -k "$PASSWORD" "$keychain" >/dev/null
          security list-keychains -d user -s "$keychain"
          # The Keychain knows a signed program by its team and this identifier, so upgrades do not prompt.
          codesign --force --sign "Developer ID Application" --identifier ara.agent \
            --options runtime --timestamp target/dist/ara

      - name: Make the archive, its manifest and the installer package
        run: |
          archive=$(packaging/archive target/dist/ara dist)
          if "$SIGN"; then
            packaging/macos/pkg "$archive" --sign "Developer ID Installer" --timestamp
          else
            packaging/macos/pkg "$archive"
          fi

      - name: Notarize
        if: env.NOTARIZE == 'true'
        env:
          KEY: ${{ secrets.NOTARY_KEY }}
          KEY_ID: ${{ secrets.NOTARY_KEY_ID }}
          ISSUER: ${{ secrets.NOTARY_ISSUER }}
        run: |
          echo "$KEY" >"$RUNNER_TEMP/notary.p8"
          xcrun notarytool submit dist/*.pkg --key "$RUNNER_TEMP/notary.p8" --key-id "$KEY_ID" --issuer "$ISSUER" --wait
          xcrun stapler staple dist/*.pkg

      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: dist

  publish:
    needs: [test, linux, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - run: packaging/release "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$GITHUB_REF_NAME" dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}

      - name: Put the formula in the tap
        if: vars.HOMEBREW_TAP != ''
        env:
          GH_TOKEN: ${{ secrets.HOMEBREW_TAP_TOKEN }}
          TAP: ${{ vars.HOMEBREW_TAP }}
        run: |
          gh auth setup-git
          gh repo clone "$TAP" tap
          install -D -m 644 dist/ara.rb tap/Formula/ara.rb
          git -C tap add Formula/ara.rb
          git -C tap -c user.name="$GITHUB_ACTOR" -c user.email="$GITHUB_ACTOR@users.noreply.github.com" \
            commit -m "ara ${GITHUB_REF_NAME#v}"
          git -C tap push origin HEAD
