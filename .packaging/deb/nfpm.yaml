# dist.sh sets the variables. Paths start at the top of the checkout.
name: mqttwarden
version: ${VERSION}
arch: ${ARCH}
section: net
priority: optional
maintainer: The mqttwarden project
description: |
  MQTT protocol inspector for live traffic and captures
  Finds the devices and brokers that break MQTT 3.1, 3.1.1 or 5.0, as a proxy
  or in packet captures. It can cut them off, and sends its findings to a SIEM.
depends: [passwd]
recommends: [ca-certificates]
umask: 0o022
contents:
  - {src: "${BINARY}", dst: /usr/bin/mqttwarden, expand: true, file_info: {mode: 0o755}}
  - {src: .packaging/deb/mqttwarden.yaml, dst: /etc/mqttwarden/mqttwarden.yaml, type: config|noreplace}
  - {src: .packaging/deb/mqttwarden.service, dst: /lib/systemd/system/mqttwarden.service}
  - {src: "${STAGE}/mqttwarden.1.gz", dst: /usr/share/man/man1/mqttwarden.1.gz, expand: true}
  - {src: "${STAGE}/completion.bash", dst: /usr/share/bash-completion/completions/mqttwarden, expand: true}
  - {src: "${STAGE}/completion.zsh", dst: /usr/share/zsh/vendor-completions/_mqttwarden, expand: true}
  - {src: "${STAGE}/completion.fish", dst: /usr/share/fish/vendor_completions.d/mqttwarden.fish, expand: true}
  - {src: "${STAGE}/copyright", dst: /usr/share/doc/mqttwarden/copyright, expand: true}
  - {src: "${STAGE}/changelog.gz", dst: /usr/share/doc/mqttwarden/changelog.gz, expand: true}
  - {src: "${STAGE}/changelog.Debian.gz", dst: /usr/share/doc/mqttwarden/changelog.Debian.gz, expand: true}
  - {src: README.md, dst: /usr/share/doc/mqttwarden/README.md}
  - {src: docs, dst: /usr/share/doc/mqttwarden/docs, type: tree}
scripts:
  postinstall: .packaging/deb/postinst
  preremove: .packaging/deb/prerm
  postremove: .packaging/deb/postrm
