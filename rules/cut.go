package rules

import "unicode/utf8"

// MaxText is the most bytes of a name, topic or other text from the wire that a Finding holds.
const MaxText = 256

const (
	maxMessage = 1024
	// maxListed bounds a list in a finding's details.
	maxListed = 16
	cutMark   = "…"
)

// CutText returns text as it is, or if it is longer than MaxText, that much of it and then "…".
func CutText(text string) string { return cutTo(text, MaxText) }

func cutTo[T string | []byte](text T, size int) string {
	if len(text) <= size {
		return string(text)
	}
	end := size
	for end > size-utf8.UTFMax+1 && !utf8.RuneStart(text[end]) {
		end--
	}
	return string(text[:end]) + cutMark
}

func cutDetails(evidence details) details {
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
				list = append(list, cutMark)
			}
			evidence[key] = list
		}
	}
	return evidence
}
