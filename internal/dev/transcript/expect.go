package transcript

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Expect describes a finding that must, or may, appear.
type Expect struct {
	Line     int
	Required bool
	// Fields holds conditions such as "spec=a|b", all of which must hold.
	Fields []string
	// Enforced is the finding's action in the run that may kill, or 0 if the script leaves it open.
	Enforced rules.Action
}

func parseExpect(line int, required bool, words []string) Expect {
	e := Expect{Line: line, Required: required}
	for _, word := range words {
		switch {
		case word == "kill":
			e.Enforced = rules.Kill
		case word == "flag":
			e.Enforced = rules.Flag
		case strings.Contains(word, "="):
			e.Fields = append(e.Fields, word)
		default:
			e.Fields = append(e.Fields, "rule="+word)
		}
	}
	return e
}

// Matches reports whether the finding meets every condition. It does not look at the action.
func (e Expect) Matches(f *rules.Finding) bool {
	fields := fieldsOf(f)
	for _, condition := range e.Fields {
		key, wanted, _ := strings.Cut(condition, "=")
		values := spell(fields[key])
		if !slices.ContainsFunc(strings.Split(wanted, "|"), func(w string) bool { return slices.Contains(values, w) }) {
			return false
		}
	}
	return true
}

// fieldsOf names a finding's fields and details as its JSON form does.
func fieldsOf(f *rules.Finding) map[string]any {
	fields := map[string]any{}
	maps.Copy(fields, f.Details)
	for key, value := range map[string]string{
		"rule": f.Rule, "severity": f.Severity.String(), "confidence": f.Confidence.String(),
		"sender": f.Sender.String(), "message": f.Message, "client_id": f.ClientID, "username": f.Username,
		"protocol": f.Protocol.String(), "client_addr": f.ClientAddr.String(), "listener": f.Listener,
		"packet_type": f.PacketType, "topic": f.Topic,
	} {
		if value != "" {
			fields[key] = value
		}
	}
	fields["spec"] = f.Spec
	if f.HasPacketID {
		fields["packet_id"] = f.PacketID
	}
	return fields
}

// spell returns the ways in which a script may write a value.
func spell(value any) []string {
	switch v := value.(type) {
	case nil:
		return []string{"None"}
	case bool:
		if v {
			return []string{"True", "true"}
		}
		return []string{"False", "false"}
	case []string:
		if len(v) == 0 {
			return spell(nil)
		}
		return v
	default:
		return []string{fmt.Sprint(v)}
	}
}

// Compare fails unless the findings are the expected ones, in any order. With enforced, each must
// have the action that its expectation names; without, each must be a Flag.
func Compare(expects []Expect, findings []rules.Finding, enforced bool) error {
	var problems []error
	spare := slices.Clone(findings)
	for _, required := range []bool{true, false} {
		for _, e := range expects {
			if e.Required != required {
				continue
			}
			i := slices.IndexFunc(spare, func(f rules.Finding) bool { return e.Matches(&f) })
			if i >= 0 {
				problems = append(problems, e.checkAction(&spare[i], enforced))
				spare = slices.Delete(spare, i, i+1)
			} else if required {
				problems = append(problems, fmt.Errorf("line %d: missing %s", e.Line, strings.Join(e.Fields, " ")))
			}
		}
	}
	for i := range spare {
		problems = append(problems, fmt.Errorf("unexpected %s", describe(&spare[i])))
	}
	return errors.Join(problems...)
}

func (e Expect) checkAction(f *rules.Finding, enforced bool) error {
	want := rules.Flag
	if enforced {
		want = e.Enforced
	}
	if want != 0 && f.Action != want {
		return fmt.Errorf("line %d: want action %s: %s", e.Line, want, describe(f))
	}
	return nil
}

func describe(f *rules.Finding) string {
	return fmt.Sprintf("%s %s %s by %s %v %q %v", f.Rule, f.Confidence, f.Action, f.Sender, f.Spec, f.Message, f.Details)
}
