package condition

import (
	"slices"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// variable is a name that an expression may use.
type variable struct {
	kind *cel.Type
	// packets lists the types that have it, or is empty for all.
	packets []decode.Type
	needs   rules.Part
	// get reports whether the value is within the usual sizes.
	get func(*rules.View) (value ref.Val, usual bool)
	// direct, if set, is get for a direct function: a getter of a string, a bool or an int64.
	direct any
}

func (v *variable) isIn(packets []decode.Type) bool {
	return len(v.packets) == 0 || slices.ContainsFunc(packets, func(t decode.Type) bool { return slices.Contains(v.packets, t) })
}

var (
	requests  = []decode.Type{decode.Subscribe, decode.Unsubscribe}
	withCodes = []decode.Type{
		decode.Connack, decode.Puback, decode.Pubrec, decode.Pubrel, decode.Pubcomp, decode.Suback, decode.Unsuback, decode.Disconnect, decode.Auth,
	}
)

var variables = map[string]*variable{
	"address":  text(0, func(v *rules.View) string { return v.Address().String() }),
	"listener": text(rules.ListenerPart, (*rules.View).Listener),
	"tls":      flag(0, (*rules.View).TLS),
	"subject":  text(rules.SubjectPart, (*rules.View).Subject),

	"client_id":    text(rules.ConnectPart, (*rules.View).ClientID),
	"username":     text(rules.ConnectPart, (*rules.View).Username),
	"version":      text(rules.ConnectPart, func(v *rules.View) string { return v.Version().String() }),
	"has_username": flag(rules.ConnectPart, func(v *rules.View) bool { return v.ConnectFlags().Username() }),
	"has_password": flag(rules.ConnectPart, func(v *rules.View) bool { return v.ConnectFlags().Password() }),
	"has_will":     flag(rules.ConnectPart, func(v *rules.View) bool { return v.ConnectFlags().Will() }),
	"clean":        flag(rules.ConnectPart, func(v *rules.View) bool { return v.ConnectFlags().Clean() }),
	"keep_alive":   number(rules.ConnectPart, func(v *rules.View) int { return int(v.KeepAlive() / time.Second) }),

	"packet": text(0, func(v *rules.View) string { return v.Type().String() }),
	"size":   number(rules.HeaderPart, (*rules.View).Size),

	"topic":        text(rules.TopicPart, (*rules.View).Topic).in(decode.Publish),
	"retain":       flag(rules.HeaderPart, func(v *rules.View) bool { return v.Flags().Retain() }).in(decode.Publish),
	"dup":          flag(rules.HeaderPart, func(v *rules.View) bool { return v.Flags().Dup() }).in(decode.Publish),
	"is_will":      flag(rules.HeaderPart, (*rules.View).IsWill).in(decode.Publish),
	"payload_size": number(rules.BodyPart, (*rules.View).PayloadSize).in(decode.Publish),
	"qos":          {kind: cel.IntType, needs: rules.HeaderPart, get: qos, direct: publishQoS, packets: []decode.Type{decode.Publish, decode.Subscribe}},

	"filters": {kind: cel.ListType(cel.StringType), needs: rules.BodyPart, get: filters, packets: requests},
	"shared":  {kind: cel.BoolType, needs: rules.BodyPart, get: shared, packets: requests},

	"will_topic":      text(rules.BodyPart, (*rules.View).WillTopic).in(decode.Connect),
	"session_present": flag(rules.BodyPart, (*rules.View).SessionPresent).in(decode.Connack),
	"code":            {kind: cel.IntType, needs: rules.BodyPart, get: highestCode, packets: withCodes},
	"codes":           {kind: cel.ListType(cel.IntType), needs: rules.BodyPart, get: codes, packets: withCodes},
}

func (v *variable) in(packets ...decode.Type) *variable {
	v.packets = packets
	return v
}

func text(needs rules.Part, get func(*rules.View) string) *variable {
	return &variable{kind: cel.StringType, needs: needs, direct: get, get: func(v *rules.View) (ref.Val, bool) {
		value := get(v)
		return types.String(value), len(value) <= usualText
	}}
}

func flag(needs rules.Part, get func(*rules.View) bool) *variable {
	return &variable{kind: cel.BoolType, needs: needs, direct: get, get: func(v *rules.View) (ref.Val, bool) { return types.Bool(get(v)), true }}
}

func number(needs rules.Part, get func(*rules.View) int) *variable {
	wide := func(v *rules.View) int64 { return int64(get(v)) }
	return &variable{kind: cel.IntType, needs: needs, direct: wide, get: func(v *rules.View) (ref.Val, bool) { return types.Int(get(v)), true }}
}

func publishQoS(v *rules.View) int64 { return int64(v.Flags().QoS()) }

// qos is that of a PUBLISH, or the highest that a SUBSCRIBE asks for.
func qos(v *rules.View) (ref.Val, bool) {
	if v.Type() != decode.Subscribe {
		return types.Int(publishQoS(v)), true
	}
	if !v.Known(rules.BodyPart) {
		return types.WrapErr(rules.ErrUnknown), true
	}
	highest, count := uint8(0), 0
	for f := range v.Filters() {
		highest, count = max(highest, f.QoS), count+1
	}
	return types.Int(highest), count <= usualItems
}

func filters(v *rules.View) (ref.Val, bool) {
	var all []string
	longest := 0
	for f := range v.Filters() {
		all, longest = append(all, f.Text), max(longest, len(f.Text))
	}
	return types.NewStringList(types.DefaultTypeAdapter, all), len(all) <= usualItems && longest <= usualText
}

func shared(v *rules.View) (ref.Val, bool) {
	found, count := false, 0
	for f := range v.Filters() {
		found, count = found || f.Shared, count+1
	}
	return types.Bool(found), count <= usualItems
}

func highestCode(v *rules.View) (ref.Val, bool) {
	highest, count := uint8(0), 0
	for code := range v.Codes() {
		highest, count = max(highest, code), count+1
	}
	return types.Int(highest), count <= usualItems
}

func codes(v *rules.View) (ref.Val, bool) {
	var all []ref.Val
	for code := range v.Codes() {
		all = append(all, types.Int(code))
	}
	return types.NewRefValList(types.DefaultTypeAdapter, all), len(all) <= usualItems
}

var errUnusual = interpreter.EvalCancelledError{Message: "a value is larger than usual"}

// resolve gives an error for a value that is unknown. CEL's logic passes over one that does not decide the result.
func resolve(view *rules.View, name string) (value ref.Val, usual bool) {
	switch v := variables[name]; {
	case v == nil:
		return nil, true
	case !view.Known(v.needs):
		return types.WrapErr(rules.ErrUnknown), true
	default:
		return v.get(view)
	}
}

// usualInput is the cel.Activation for values within the usual sizes. It costs no allocation.
type usualInput struct{ view *rules.View }

func (in usualInput) ResolveName(name string) (any, bool) {
	value, usual := resolve(in.view, name)
	if !usual {
		// An error as a value would not end a loop. This is how CEL itself stops at its limit.
		panic(errUnusual)
	}
	return value, value != nil
}

func (usualInput) Parent() cel.Activation { return nil }

// anyInput is the cel.Activation for values of any size. It makes each once, since that costs as much as it is long.
type anyInput struct {
	view   *rules.View
	values map[string]ref.Val
}

func (in anyInput) ResolveName(name string) (any, bool) {
	value, made := in.values[name]
	if !made {
		value, _ = resolve(in.view, name)
		in.values[name] = value
	}
	return value, value != nil
}

func (anyInput) Parent() cel.Activation { return nil }
