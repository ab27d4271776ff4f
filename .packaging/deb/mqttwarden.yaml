## The settings of the mqttwarden service. A line with one # is an example to uncomment.
##   check:  mqttwarden config check /etc/mqttwarden/mqttwarden.yaml
##   apply:  systemctl reload mqttwarden   (for a new address, see upgrading.md)
##   manual: /usr/share/doc/mqttwarden/docs/configuration.md
version: 1

## Where devices connect. Write 0.0.0.0 to accept them from other hosts.
## An address may be a URL: mqtt://, mqtts://, ws:// or wss://.
listen: 127.0.0.1:1884

## The broker.
upstream: 127.0.0.1:1883

## monitor changes nothing. repair stops duplicates on the unique_topics below, and kills nobody.
## enforce kills on a certain finding, and strict on a suspected one too.
## Stay in monitor until you have read the findings marked would_kill.
mode: monitor

## For an mqtts:// or wss:// listener. The group mqttwarden must be able to read both files.
#tls:
#  cert: /etc/mqttwarden/server.crt
#  key: /etc/mqttwarden/server.key

## "mqttwarden rules" lists the rules. An action is off, flag or kill.
#rules:
#  second-connect: {allow: same-client-id}
#  packet-id-zero: {action: kill}
#  connect-refused: {count: 20, within: 1m}
## List only topics whose payloads never repeat, as with a timestamp.
#  resend-new-id: {unique_topics: ["meters/+/kwh"]}

## Rules of your own. A list has a name on each line, and the group mqttwarden must be able to read it.
#lists:
#  known: {file: /etc/mqttwarden/known-ids.txt}
#custom_rules:
#  - {id: stranger, packet: CONNECT, when: '!(client_id in lists.known)'}

## Other settings for some devices. The first match wins.
#overrides:
#  - client_id: "legacy-*"
#    mode: monitor

## Findings go to the journal as JSON lines, and to each sink.
#sinks:
#  - syslog+tcp://127.0.0.1:514?format=cef
#  - {url: "file:///var/log/mqttwarden/findings.json", events: [connect, close]}

## While a network sink is down, its findings wait on disk under /var/lib/mqttwarden.
#spool:
#  size: 1GiB

## Writes a small capture of each second CONNECT or re-send, with no real payload or password.
#evidence:
#  dir: /var/lib/mqttwarden/evidence

## Serves the dashboard, /metrics, /healthz and /readyz. Devices and findings are kept under /var/lib/mqttwarden.
#admin:
#  listen: 127.0.0.1:9883
#  keep: 30d
