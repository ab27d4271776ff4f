package rules

import (
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// MaxText is the most bytes of a name, topic or other text from the wire that a Finding holds.
const MaxText = 256

const (
	maxMessage = 1024
	// maxListed bounds a list in a finding's details.
	maxListed = 16
)

// CutText returns text as it is, or if it is longer than MaxText, that much of it and then "…".
func CutText(text string) string { return packet.Cut(text, MaxText) }

func cutDetails(evidence catalog.Details) catalog.Details {
	for key, value := range evidence {
		switch value := value.(type) {
		case string:
			evidence[key] = CutText(value)
		case []string:
			list := make([]string, min(len(value), maxListed))
			for i := range list {
				list[i] = CutText(value[i])
			}
			if len(value) > maxListed {
				list = append(list, packet.CutMark)
			}
			evidence[key] = list
		}
	}
	return evidence
}
