# A tag such as v0.3.0 publishes and signs the images, the chart and the CLI under the repository's owner.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  verify:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: The tag, the crates and the chart name one version
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -Fx "version = \"$version\"" Cargo.toml
          grep -Fx "version: $version" charts/predrain/Chart.yaml
          grep -Fx "appVersion: $version" charts/predrain/Chart.yaml
      - run: rustup update stable
      - run: .ci/packaging --debug

  linux:
    needs: verify
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: rustup update stable
      - name: Build the images, and the CLI with the same flags
        env:
          ARCH: ${{ matrix.arch }}
        run: |
          cargo lab images
          cargo static-run --release --bin kubectl-predrain -- --version
          mkdir -p out/files "out/images/$ARCH"
          cp target/images/predrain.tar target/images/predrain-sidecar.tar "out/images/$ARCH"
          tar -czf "out/files/predrain-linux-$ARCH.tar.gz" LICENSE \
            -C "target/$(rustc --print host-tuple)/release" predrain kubectl-predrain
      - uses: actions/upload-artifact@v4
        with: {name: "linux-${{ matrix.arch }}", path: out}

  macos:
    needs: verify
    strategy:
      matrix:
        include:
          - {arch: amd64, target: x86_64-apple-darwin}
          - {arch: arm64, target: aarch64-apple-darwin}
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Build the CLI
        env:
          ARCH: ${{ matrix.arch }}
          TARGET: ${{ matrix.target }}
        run: |
          rustup update stable
          rustup target add "$TARGET"
          cargo build --locked --release --target "$TARGET" --bin predrain --bin kubectl-predrain
          mkdir -p out/files
          tar -czf "out/files/predrain-darwin-$ARCH.tar.gz" LICENSE \
            -C "target/$TARGET/release" predrain kubectl-predrain
      - uses: actions/upload-artifact@v4
        with: {name: "darwin-${{ matrix.arch }}", path: out}

  publish:
    needs: [linux, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      id-token: write # Keyless signing: the certificate names this workflow and the tag.
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v4
        with: {path: out, merge-multiple: true}
      - uses: sigstore/cosign-installer@v4.1.2
      - uses: anchore/sbom-action/download-syft@v0
        id: syft
      # The images hold only static binaries, in which a scanner finds no packages.
      - name: Make the SBOM from the lock file
        env:
          SYFT: ${{ steps.syft.outputs.cmd }}
        run: |
          "$SYFT" scan file:Cargo.lock --source-name predrain --source-version "${GITHUB_REF_NAME#v}" \
            --output spdx-json=out/files/predrain.spdx.json
      - name: Push and sign the images
        run: |
          version=${GITHUB_REF_NAME#v} registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for image in predrain predrain-sidecar; do
            for arch in amd64 arm64; do
              docker load --input "out/images/$arch/$image.tar"
              docker tag "localhost/$image:$version" "$registry/$image:$version-$arch"
              docker push "$registry/$image:$version-$arch"
            done
            docker manifest create "$registry/$image:$version" "$registry/$image:$version-"{amd64,arm64}
            digest=$(docker manifest push "$registry/$image:$version" | tail -n 1 | grep -Ex 'sha256:[0-9a-f]{64}')
            cosign sign --yes --recursive "$registry/$image@$digest"
            cosign attest --yes --type spdxjson --predicate out/files/predrain.spdx.json "$registry/$image@$digest"
          done
      - name: Push and sign the chart
        run: |
          charts=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts
          helm package charts/predrain --destination out/files
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "out/files/predrain-${GITHUB_REF_NAME#v}.tgz" "oci://$charts" 2>&1 | tee out/chart.log
          digest=$(grep -Po '^Digest: \Ksha256:[0-9a-f]{64}$' out/chart.log)
          cosign sign --yes "$charts/predrain@$digest"
      - name: Publish the release
        run: |
          (cd out/files && sha256sum -- * >../SHA256SUMS)
          cosign sign-blob --yes --bundle out/SHA256SUMS.sigstore.json out/SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes out/files/* out/SHA256SUMS*
