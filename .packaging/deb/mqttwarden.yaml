## The settings of the mqttwarden service. A line with one # is an example to uncomment.
##   check:  mqttwarden config check /etc/mqttwarden/mqttwarden.yaml
##   apply:  systemctl reload mqttwarden   (restart, for a new address)
##   manual: /usr/share/doc/mqttwarden/docs/configuration.md
version: 1

## Where devices connect. Write 0.0.0.0 to accept them from other hosts.
## An address may be a URL: mqtt://, mqtts://, ws:// or wss://.
listen: 127.0.0.1:1884

## The broker.
upstream: 127.0.0.1:1883

## monitor kills nothing. enforce kills on a certain finding, and strict on a suspected one too.
## Stay in monitor until you have read the findings marked would_kill.
mode: monitor

## For an mqtts:// or wss:// listener. The group mqttwarden must be able to read both files.
#tls:
#  cert: /etc/mqttwarden/server.crt
#  key: /etc/mqttwarden/server.key

## "mqttwarden rules" lists the rules. An action is off, flag or kill.
#rules:
#  second-connect: {allow: same-client-id}
#  resend-new-id: {after: 2s}
#  packet-id-zero: {action: kill}

## Other settings for some devices. The first match wins.
#overrides:
#  - client_id: "legacy-*"
#    mode: monitor

## Findings go to the journal as JSON lines, and to each sink.
#sinks:
#  - syslog+tcp://127.0.0.1:514?format=cef
#  - file:///var/log/mqttwarden/findings.json

## While a network sink is down, its findings wait on disk under /var/lib/mqttwarden.
#spool:
#  size: 1GiB

## Writes a small capture of each second CONNECT or re-send, with no real payload or password.
#evidence:
#  dir: /var/lib/mqttwarden/evidence

## Serves /metrics, /healthz and /readyz.
#admin:
#  listen: 127.0.0.1:9883
