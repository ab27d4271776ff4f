// Package scalar parses times, sizes and truth values, so that the config, the flags, the variables
// and the URLs of sinks all take the same forms.
package scalar

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

// Bool reads true, yes, on, t or 1, or their opposites, in any case.
func Bool(text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "on", "t", "1":
		return true, nil
	case "false", "no", "off", "f", "0":
		return false, nil
	default:
		return false, fmt.Errorf("want true or false, not %q", text)
	}
}

var wholeDays = regexp.MustCompile(`^(\d{1,4})d$`)

// Duration reads what time.ParseDuration does, or whole days such as 7d. It ignores case and spaces,
// and refuses a negative time.
func Duration(text string) (time.Duration, error) {
	compact := strings.ToLower(strings.Join(strings.Fields(text), ""))
	if days := wholeDays.FindStringSubmatch(compact); days != nil {
		hours, err := time.ParseDuration(days[1] + "h")
		return 24 * hours, err
	}
	duration, err := time.ParseDuration(compact)
	_, numberErr := strconv.ParseFloat(compact, 64)
	switch {
	case strings.HasPrefix(compact, "-"):
		return 0, fmt.Errorf("a time cannot be negative, as %q is", text)
	case err == nil:
		return duration, nil
	case numberErr == nil:
		return 0, hint.With(fmt.Errorf("the time %q has no unit", text), fmt.Sprintf("write %[1]ss for seconds, or %[1]sms for milliseconds", compact))
	default:
		return 0, hint.With(fmt.Errorf("%q is no time", text), "write it like 500ms, 1.5s, 2m, 1h30m or 7d")
	}
}
