package transcript

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

func (s *Script) set(key, value string) error {
	name, isLimit := strings.CutPrefix(key, "limits.")
	if !isLimit {
		return setPolicy(&s.Policy.Mode, &s.Policy.Rules, key, value)
	}
	l := &s.Limits
	limit, err := choose(map[string]*int{
		"sessions": &l.Sessions, "history": &l.History, "total_history": &l.TotalHistory,
		"header_bytes": &l.HeaderBytes, "early_packets": &l.EarlyPackets, "alias_bytes": &l.AliasBytes,
		"subscription_bytes": &l.SubscriptionBytes,
	}, name)
	if err == nil {
		*limit, err = strconv.Atoi(value)
	}
	return err
}

func (s *Script) override(words []string) error {
	var o rules.Override
	for _, word := range words {
		var err error
		switch key, value, _ := strings.Cut(word, "="); key {
		case "client_id":
			o.ClientIDs = append(o.ClientIDs, value)
		case "username":
			o.Usernames = append(o.Usernames, value)
		case "listener":
			o.Listeners = append(o.Listeners, value)
		case "network":
			var network netip.Prefix
			network, err = netip.ParsePrefix(value)
			o.Networks = append(o.Networks, network)
		default:
			err = setPolicy(&o.Mode, &o.Rules, key, value)
		}
		if err != nil {
			return err
		}
	}
	s.Policy.Overrides = append(s.Policy.Overrides, o)
	return nil
}

// setPolicy applies "mode" or "rules.NAME.KEY".
func setPolicy(mode *rules.Mode, settings *map[string]rules.Setting, key, value string) error {
	if key == "mode" {
		return mode.UnmarshalText([]byte(value))
	}
	path := strings.Split(key, ".")
	if len(path) != 3 || path[0] != "rules" {
		return fmt.Errorf("unknown setting %q", key)
	}
	if *settings == nil {
		*settings = map[string]rules.Setting{}
	}
	setting := (*settings)[path[1]]
	var err error
	switch path[2] {
	case "action":
		err = setting.Action.UnmarshalText([]byte(value))
	case "payloads":
		err = setting.Payloads.UnmarshalText([]byte(value))
	case "allow":
		err = setting.Allow.UnmarshalText([]byte(value))
	case "count":
		setting.Count, err = strconv.Atoi(value)
	case "within":
		setting.Within, err = time.ParseDuration(value)
	case "after":
		setting.After = new(time.Duration)
		*setting.After, err = time.ParseDuration(value)
	default:
		err = fmt.Errorf("unknown setting %q", key)
	}
	(*settings)[path[1]] = setting
	return err
}
