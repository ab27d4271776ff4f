package evidence

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/pcap"
	"github.com/mqttwarden/mqttwarden/rules"
)

var (
	errNoTrail    = errors.New("its packets are no longer in the ring: raise limits.trail")
	errNotProving = errors.New("the packets in the ring do not show the fault by themselves")
)

// setup is a config under which a file is analysed.
type setup struct {
	// yaml is what a reader must put in a config file, if anything.
	yaml  string
	rules map[string]rules.Setting
}

// setups lists the default config, and then the settings that a finding may have depended on.
var setups = []setup{
	{},
	{"rules: {resend-new-id: {after: 1us}}", map[string]rules.Setting{"resend-new-id": {After: new(time.Microsecond)}}},
	{"rules: {resend-new-id: {payloads: unique}}", map[string]rules.Setting{"resend-new-id": {Payloads: rules.PayloadsUnique}}},
	// A repair remembers messages that the rules alone do not, such as those of an earlier session.
	{
		"rules: {resend-new-id: {payloads: unique, action: repair}}",
		map[string]rules.Setting{"resend-new-id": {Payloads: rules.PayloadsUnique, Action: rules.Repair}},
	},
}

// setupsFor puts the likely ones first, since each costs up to a dozen analyses. A repair of what is only
// suspected shows that the topic is unique.
func setupsFor(finding *rules.Finding) []setup {
	if finding.Details["repair"] == nil || finding.Confidence == rules.Certain {
		return setups
	}
	reversed := slices.Clone(setups)
	slices.Reverse(reversed)
	return reversed
}

// build returns the pcapng for a finding. A trail is a part of the story, and leaving packets out
// can change a verdict or add one, so it tries drafts from the fullest down and analyses each.
func build(finding *rules.Finding, version string) ([]byte, error) {
	packets := story(finding)
	offender, original := withRole(packets, rules.Offender), withRole(packets, rules.Original)
	if offender == nil {
		return nil, errNoTrail
	}
	choices := selections(packets, offender, original)
	for _, setup := range setupsFor(finding) {
		for _, doubt := range []doubt{noDoubt, earlyEnd, unansweredConnect, earlyGap, orderlyEnd} {
			d := draft{finding: finding, version: version, setup: setup, doubt: doubt}
			if file, err := d.best(choices); file != nil || err != nil {
				return file, err
			}
		}
	}
	if original == nil {
		return nil, errNoTrail
	}
	return nil, errNotProving
}

// story returns the packets of a trail in the order of time.
func story(finding *rules.Finding) []rules.Summary {
	packets := slices.Clone(finding.Trail)
	if finding.Rule == secondConnect {
		packets = slices.DeleteFunc(packets, func(s rules.Summary) bool { return s.ConnID != finding.ConnID })
		if len(packets) > 0 && withRole(packets, rules.Offender) == nil && finding.Details["case"] == "unknown" {
			// A CONNECT that never arrived whole has no summary.
			packets = append(packets, rules.Summary{
				Time: finding.Time, ConnID: finding.ConnID, Role: rules.Offender, Type: decode.Connect, Unreadable: true,
			})
		}
	}
	slices.SortStableFunc(packets, func(a, b rules.Summary) int { return a.Time.Compare(b.Time) })
	return packets
}

func withRole(packets []rules.Summary, role rules.Role) *rules.Summary {
	if i := slices.IndexFunc(packets, func(s rules.Summary) bool { return s.Role == role }); i >= 0 {
		return &packets[i]
	}
	return nil
}

// selections returns all of the packets, then those about the same message, then the bare fault.
func selections(packets []rules.Summary, offender, original *rules.Summary) [][]rules.Summary {
	opened, answered := map[string]bool{}, map[string]bool{}
	// Only the identifiers that the message holds at each point make an ack part of its story.
	related, essential := map[uint16]bool{}, map[uint16]bool{}
	lists := make([][]rules.Summary, 3)
	for _, s := range packets {
		needed := s.Role != rules.Bystander ||
			s.Type == decode.Connect && !opened[s.ConnID] || s.Type == decode.Connack && !answered[s.ConnID]
		opened[s.ConnID], answered[s.ConnID] = true, answered[s.ConnID] || s.Type == decode.Connack
		if s.Content != 0 && s.From == offender.From {
			related[s.PacketID] = s.Content == offender.Content
			essential[s.PacketID] = s.Role != rules.Bystander
		}
		ours := original != nil && s.PacketID != 0 && messageSender(&s) == offender.From
		for i, keep := range []bool{!s.Unreadable, ours && related[s.PacketID], ours && essential[s.PacketID]} {
			if keep || needed {
				lists[i] = append(lists[i], s)
			}
		}
	}
	lists = slices.CompactFunc(lists, func(a, b []rules.Summary) bool { return len(a) == len(b) })
	if offender.Type == decode.Connect {
		lists = append(lists, sinceRenewals(packets)...)
	}
	return lists
}

// maxRenewals bounds the drafts for a connection that is full of CONNECTs.
const maxRenewals = 8

// sinceRenewals returns each of the latest CONNECTs with the offender. If the policy allowed one, and the
// broker accepted it, that is the CONNECT which the finding calls the first.
func sinceRenewals(packets []rules.Summary) (lists [][]rules.Summary) {
	offender := withRole(packets, rules.Offender)
	for i, s := range slices.Backward(packets) {
		if s.Connect != nil && s.Role == rules.Bystander && !s.Time.After(offender.Time) && len(lists) < maxRenewals {
			s.Role = rules.Original
			rest := slices.DeleteFunc(slices.Clone(packets[i+1:]), func(s rules.Summary) bool {
				return s.Role != rules.Offender && s.Type != decode.Connack && s.Type != decode.Disconnect
			})
			lists = append(lists, append([]rules.Summary{s}, rest...))
		}
	}
	return lists
}

// messageSender returns who began the exchange that a packet belongs to.
func messageSender(s *rules.Summary) rules.Side {
	switch s.Type {
	case decode.Puback, decode.Pubrec, decode.Pubcomp, decode.Suback, decode.Unsuback:
		return s.From.Peer()
	default:
		return s.From
	}
}

// best returns the file that gives the finding with the fewest others, or nil if none gives it.
func (d draft) best(selections [][]rules.Summary) (best []byte, err error) {
	fewest := 0
	for _, d.packets = range selections {
		file, err := d.render()
		if err != nil {
			return nil, err
		}
		found, err := analyze(file, d.setup)
		if err != nil {
			return nil, err
		}
		same := func(f rules.Finding) bool { return sameFault(&f, d.finding) }
		if slices.ContainsFunc(found, same) && (best == nil || len(found) < fewest) {
			best, fewest = file, len(found)
		}
		if fewest == 1 {
			break
		}
	}
	return best, nil
}

func analyze(file []byte, setup setup) (found []rules.Finding, err error) {
	analyzer, err := pcap.New(pcap.Options{Rules: rules.Options{
		Policy: rules.Policy{Rules: setup.rules},
		Report: func(f rules.Finding) { found = append(found, f) },
	}})
	if err != nil {
		return nil, err
	}
	err = analyzer.Read(context.Background(), "evidence", bytes.NewReader(file))
	analyzer.Close()
	return found, err
}

// sameFault compares all that does not depend on where a finding was made, or on the policy.
func sameFault(a, b *rules.Finding) bool {
	core := func(f *rules.Finding) []any {
		details := map[string]any{}
		maps.Copy(details, f.Details)
		for _, key := range []string{"original_frame", "original_file", "repair", "not_repaired"} {
			delete(details, key)
		}
		return []any{f.Time.UnixNano(), f.Rule, f.Confidence, f.Sender, f.ClientID, f.Username, f.PacketType, f.PacketID, f.Topic, details}
	}
	return reflect.DeepEqual(core(a), core(b))
}
