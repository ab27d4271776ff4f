#!/bin/sh
# Prints the package's copyright file, with the notices of all that is linked for GOOS and GOARCH.
set -eu

cat <<END
mqttwarden is written by the mqttwarden project, and built from the Go module
$(go list -m). The project has published no licence for its
own code, so this file grants none.

The program is linked statically with the works below. Each has its own terms.
END

# notices NAME FOLDER... fails if none of the folders has a licence.
notices() {
	printf '\n========================================================================\n%s\n' "$1"
	name=$1 found=
	shift
	for dir; do
		for file in "$dir"/LICEN[CS]E* "$dir"/Licen[cs]e* "$dir"/COPYING* "$dir"/NOTICE* "$dir"/PATENTS; do
			[ -f "$file" ] || continue
			printf '\n-- %s --\n\n' "${file##*/}"
			found=yes
			if sed -n '1,5p' "$file" | grep -q '^ *Apache License' && grep -q 'END OF TERMS AND CONDITIONS' "$file"; then
				echo "Apache License, Version 2.0. Its text is in /usr/share/common-licenses/Apache-2.0."
				# What follows the terms may name the holder, or add the licence of a part.
				sed '1,/END OF TERMS AND CONDITIONS/d; /APPENDIX: How to apply/,/third-party archives/d' "$file"
			else
				cat "$file"
			fi
		done
		[ -z "$found" ] || return 0
	done
	echo "$name has no licence file" >&2
	return 1
}

# Some systems keep Go's licence beside its root.
notices "The Go standard library, $(go env GOVERSION)" "$(go env GOROOT)" "$(go env GOROOT)/.."
modules=$(go list -deps -tags "${GO_TAGS:-}" -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}} {{.Dir}}{{end}}{{end}}' ./cmd/mqttwarden)
echo "$modules" | LC_ALL=C sort -u | while read -r path version dir; do
	notices "$path $version" "$dir"
done
