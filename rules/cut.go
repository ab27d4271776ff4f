package rules

import (
	"strings"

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

// CutText returns text as it is, or if it is longer than MaxText, that much of it and then "…". It also
// leaves out what follows a NUL.
func CutText(text string) string { return packet.Cut(text, MaxText) }

// CutNames is CutText for those of a CONNECT. Once the client identifier has run into other bytes, what is read as the
// user name may be a password.
func CutNames(clientID, username string) (shownID, shownUser string) {
	if shownID = CutText(clientID); username != "" && strings.HasSuffix(shownID, "\x00"+packet.CutMark) {
		return shownID, packet.CutMark
	}
	return shownID, CutText(username)
}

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
