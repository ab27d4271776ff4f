package sink

import (
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
)

// protocol names a kind of sink. The labels in a spool depend on these values.
type protocol string

const (
	fileProtocol    protocol = "file"
	syslogProtocol  protocol = "syslog"
	hecProtocol     protocol = "hec"
	bulkProtocol    protocol = "bulk"
	webhookProtocol protocol = "webhook"
)

// scheme describes the sinks whose URLs start with one scheme.
type scheme struct {
	protocol protocol
	udp, tls bool
	// keys are those of Config that it takes beside commonKeys and, with TLS, tlsKeys.
	keys []string

	// A zero format or batch leaves the default that all sinks have.
	defaultFormat     format.Format
	defaultBatch      int
	defaultAckTimeout time.Duration

	// parseAddress sets the address and the display name from the URL's part between scheme and query.
	parseAddress func(t *target, name, rest string) error
	// check, if set, reports a wrong setting that only this scheme can judge.
	check func(*target) error
	// destination, if set, says where the events go when the address alone does not.
	destination func(*target) (address, index string)
	open        func(*target) (transport, error)
}

var schemes = map[string]scheme{
	"file": fileScheme,

	"syslog":     syslogUDPScheme,
	"syslog+udp": syslogUDPScheme,
	"syslog+tcp": syslogTCPScheme,
	"syslog+tls": syslogTCPScheme.withTLS(),

	"splunk+http": hecScheme, "splunk+https": hecScheme.withTLS(),
	"hec+http": hecScheme, "hec+https": hecScheme.withTLS(),

	"elasticsearch+http": bulkScheme, "elasticsearch+https": bulkScheme.withTLS(),
	"elastic+http": bulkScheme, "elastic+https": bulkScheme.withTLS(),
	"opensearch+http": bulkScheme, "opensearch+https": bulkScheme.withTLS(),
	"bulk+http": bulkScheme, "bulk+https": bulkScheme.withTLS(),

	"http": webhookScheme, "https": webhookScheme.withTLS(),
	"webhook+http": webhookScheme, "webhook+https": webhookScheme.withTLS(),
}

const schemeList = "file, syslog+udp, syslog+tcp, syslog+tls, splunk+https, elasticsearch+https, opensearch+https or https (each https also as http)"

var (
	commonKeys = []string{"url", "name", "format", "min_severity", "rules", "exclude_rules", "events", "fold", "queue", "batch", "timeout"}
	tlsKeys    = []string{"ca", "cert", "key", "server_name"}
)

func (s scheme) withTLS() scheme {
	s.tls = true
	return s
}

// takes reports whether a key of Config applies to this scheme.
func (s scheme) takes(key string) bool {
	return slices.Contains(commonKeys, key) || slices.Contains(s.keys, key) || s.tls && slices.Contains(tlsKeys, key)
}
