package sink

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/siem/format"
	"github.com/mqttwarden/mqttwarden/internal/text/scalar"
	"github.com/mqttwarden/mqttwarden/rules"
)

const (
	// A receiver cuts a longer message, and over TCP rsyslog reads the tail as a second event.
	defaultStreamMessage   scalar.Size = 8000
	defaultDatagramMessage scalar.Size = 2048
	minSyslogMessage       scalar.Size = 1024
	maxDatagram            scalar.Size = 65000

	// maxStreamWrite is small enough for a slow receiver to take within the timeout, and bounds what a
	// broken connection repeats.
	maxStreamWrite = 64 << 10
	// datagramBurst is what a receiver's socket buffer of the usual size holds with room to spare.
	datagramBurst = 32
	// datagramPause paces the bursts, and lets a "port unreachable" come back.
	datagramPause = 10 * time.Millisecond

	// maxHostBytes keeps the header within minSyslogMessage less format.MinLimit.
	maxHostBytes = 48
)

var (
	syslogFramings = []string{"newline", "octet-counting"}
	// facilities is indexed by the facility's code.
	facilities = strings.Fields("kern user mail daemon auth syslog lpr news uucp cron authpriv ftp ntp audit alert clock " +
		"local0 local1 local2 local3 local4 local5 local6 local7")
)

var (
	syslogUDPScheme = scheme{
		protocol:     syslogProtocol,
		udp:          true,
		keys:         []string{"facility", "max_message"},
		defaultBatch: datagramBurst,
		parseAddress: parseSyslogAddress,
		check:        checkSyslog,
		open:         openSyslog,
	}
	syslogTCPScheme = scheme{
		protocol:     syslogProtocol,
		keys:         []string{"facility", "max_message", "framing"},
		parseAddress: parseSyslogAddress,
		check:        checkSyslog,
		open:         openSyslog,
	}
)

func parseSyslogAddress(t *target, name, rest string) error {
	address, err := t.parseRemote(name, rest)
	if err != nil {
		return err
	}
	if strings.Trim(address.Path, "/") != "" {
		return errors.New("a syslog URL has no path")
	}
	defaultPort := "514"
	if t.scheme.tls {
		defaultPort = "6514"
	}
	t.address.Host = net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), defaultPort))
	return nil
}

func checkSyslog(t *target) error {
	switch {
	case t.MaxMessage != 0 && t.MaxMessage < minSyslogMessage:
		return fmt.Errorf("max_message must be %d or more", minSyslogMessage)
	case t.scheme.udp && t.MaxMessage > maxDatagram:
		return fmt.Errorf("max_message must be %d or less over UDP", maxDatagram)
	default:
		return errors.Join(checkChoice("framing", t.Framing, syslogFramings), checkChoice("facility", t.Facility, facilities))
	}
}

// syslogTransport sends RFC 5424 messages.
type syslogTransport struct {
	*target
	tls  *tls.Config
	conn *syslogConn
}

func openSyslog(t *target) (transport, error) {
	if !t.scheme.tls {
		return &syslogTransport{target: t}, nil
	}
	config, err := t.tlsConfig()
	return &syslogTransport{target: t, tls: config}, err
}

func (s *syslogTransport) send(ctx context.Context, events []*format.Event) attempt {
	if s.conn != nil && s.conn.broken() {
		s.close()
	}
	var err error
	if s.conn == nil {
		s.conn, err = dialSyslog(ctx, s.target, s.tls)
	}
	if err != nil {
		return failed(events, err)
	}
	frames, later := s.frames(events)
	if err := s.conn.write(ctx, frames); err != nil {
		s.close()
		return failed(events, err)
	}
	return attempt{retry: later}
}

// frames returns what to write: a datagram for each event, or one piece of a stream and the
// events that are left for the next.
func (s *syslogTransport) frames(events []*format.Event) (frames [][]byte, later []*format.Event) {
	if s.scheme.udp {
		for _, event := range events {
			frames = append(frames, s.message(event, cmp.Or(s.MaxMessage, defaultDatagramMessage)))
		}
		return frames, nil
	}
	// RFC 5425 demands the count. Over plain TCP more receivers take lines, and ours hold no line break.
	counted := s.Framing == "octet-counting" || (s.Framing == "" && s.scheme.tls)
	var stream []byte
	for later = events; len(later) > 0 && len(stream) < maxStreamWrite; later = later[1:] {
		if message := s.message(later[0], cmp.Or(s.MaxMessage, defaultStreamMessage)); counted {
			stream = fmt.Appendf(stream, "%d %s", len(message), message)
		} else {
			stream = fmt.Appendf(stream, "%s\n", message)
		}
	}
	return [][]byte{stream}, later
}

func (s *syslogTransport) message(event *format.Event, limit scalar.Size) []byte {
	// Activity, with no severity, is syslog's Informational. Low is Notice, then come Warning, Error and Critical.
	level := 6 - int(min(event.Severity, rules.Critical))
	priority := slices.Index(facilities, cmp.Or(s.Facility, "local0"))*8 + level
	header := fmt.Appendf(nil, "<%d>1 %s %s mqttwarden %d %s - ",
		priority, format.Timestamp(event.Time), headerWord(s.host), os.Getpid(), cmp.Or(string(event.Kind), "finding"))
	return s.encoder.AppendWithin(header, event, int(limit)-len(header))
}

// headerWord makes text fit a header field, which takes printable ASCII with no space.
func headerWord(text string) string {
	word := strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' {
			return '_'
		}
		return r
	}, text)
	return cmp.Or(word[:min(len(word), maxHostBytes)], "-")
}

func (s *syslogTransport) close() {
	if s.conn != nil {
		s.conn.close()
		s.conn = nil
	}
}
