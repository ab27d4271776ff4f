#!/bin/sh
# Builds a release: dist.sh DIR OS/ARCH... "make dist" runs it, after building bin/mqttwarden.
set -eu
out=$1
shift

nfpm() {
	go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0 "$@"
}

# With the commit's time in place of the clock's, one commit always gives the same packages.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
STAGE=$(mktemp -d)
export SOURCE_DATE_EPOCH STAGE
trap 'rm -rf "$STAGE"' EXIT

mkdir -p "$out"
rm -f "$out"/mqttwarden_* "$out/SHA256SUMS"
bin/mqttwarden man >"$STAGE/mqttwarden.1"
gzip -9n "$STAGE/mqttwarden.1"
for shell in bash zsh fish; do
	bin/mqttwarden completion $shell >"$STAGE/completion.$shell"
done
gzip -9n <docs/changelog.md >"$STAGE/changelog.gz"
# nFPM writes the hyphen of a pre-release as a tilde. The project has no mail address.
gzip -9n >"$STAGE/changelog.Debian.gz" <<END
mqttwarden ($(echo "$VERSION" | sed 's/-/~/')) unstable; urgency=medium

  * Build of this version. changelog.gz lists what has changed.

 -- The mqttwarden project <>  $(git log -1 --format=%cD 2>/dev/null || date -R)
END

for target; do
	os=${target%/*} arch=${target#*/}
	binary=$out/mqttwarden_${VERSION}_${os}_$arch
	[ "$os" != windows ] || binary=$binary.exe
	echo "building $binary"
	CGO_ENABLED=0 GOOS=$os GOARCH=${arch%v7} GOARM=7 go build -trimpath -buildvcs=false -tags "$GO_TAGS" -ldflags "$GO_LDFLAGS" -o "$binary" ./cmd/mqttwarden
	[ "$os" = linux ] || continue
	CGO_ENABLED=0 GOOS=$os GOARCH=${arch%v7} sh .packaging/deb/copyright.sh >"$STAGE/copyright"
	(
		export BINARY="$binary" ARCH="$(echo "$arch" | sed s/armv7/arm7/)"
		nfpm package --config .packaging/deb/nfpm.yaml --packager deb --target "$out"
	)
done

cd "$out"
if command -v sha256sum >/dev/null; then
	sha256sum mqttwarden_* >SHA256SUMS
else
	shasum -a 256 mqttwarden_* >SHA256SUMS
fi
