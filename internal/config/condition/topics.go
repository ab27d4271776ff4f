package condition

import (
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/cost"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
)

const (
	topicMatches  = "topic_matches"
	topicOverlaps = "topic_overlaps"
	topicLevel    = "topic_level"
	// asName is put around each text from the wire in a filter. No expression can spell it.
	asName = "@name"
)

// noName takes the place of a name that would change a filter's shape. No legal topic holds it.
const noName = "\x00"

func topicFunctions() []cel.EnvOption {
	twoTexts := []*cel.Type{cel.StringType, cel.StringType}
	// Searching for a byte is several times as fast as the reading that CEL counts.
	search := func(arg int) cost.QuantityExpr { return cost.Scale(cost.Arg(arg), 0.02) }
	compare := cost.EvalCost(cost.Sum(cost.Const(1), search(0), search(1)))
	return []cel.EnvOption{
		cel.Function(topicMatches, cel.Overload(topicMatches, twoTexts, cel.BoolType), cel.SingletonBinaryBinding(onTexts(covers))),
		cel.Function(topicOverlaps, cel.Overload(topicOverlaps, twoTexts, cel.BoolType), cel.SingletonBinaryBinding(onTexts(overlaps))),
		cel.Function(topicLevel, cel.Overload(topicLevel, []*cel.Type{cel.StringType, cel.IntType}, cel.StringType, cel.BinaryBinding(level))),
		cel.Function(asName, cel.Overload(asName, []*cel.Type{cel.StringType}, cel.StringType), cel.SingletonUnaryBinding(name)),
		cel.CostModel(
			cost.Overload(topicMatches, compare), cost.Overload(topicOverlaps, compare),
			cost.Overload(topicLevel, cost.EvalCost(cost.StringScan(cost.Arg(0))), cost.ResultSize(cost.AtMost(cost.Arg(0)))),
			cost.Overload(asName, cost.EvalCost(cost.StringScan(cost.Arg(0))), cost.ResultSize(cost.AtMost(cost.Arg(0)))),
		),
	}
}

func onTexts(test func(a, b string) bool) func(a, b ref.Val) ref.Val {
	return func(a, b ref.Val) ref.Val {
		first, isText := a.(types.String)
		second, alsoText := b.(types.String)
		if !isText || !alsoText {
			return types.NoSuchOverloadErr()
		}
		return types.Bool(test(string(first), string(second)))
	}
}

func name(value ref.Val) ref.Val {
	if text, ok := value.(types.String); ok {
		return types.String(nameOf(string(text)))
	}
	return types.String(noName)
}

func nameOf(text string) string {
	if shapesFilter(text) {
		return noName
	}
	return text
}

func shapesFilter(text string) bool {
	for i := range len(text) {
		if b := text[i]; b == '+' || b == '#' || b == '/' {
			return true
		}
	}
	return false
}

func level(topic, index ref.Val) ref.Val {
	text, _ := topic.(types.String)
	n, _ := index.(types.Int)
	return types.String(levelOf(string(text), int64(n)))
}

// levelOf returns a topic's level, counted from 0, or "" if there is none.
func levelOf(topic string, index int64) string {
	for one := range strings.SplitSeq(topic, "/") {
		if index--; index == -1 {
			return one
		}
	}
	return ""
}

// cutLevel is strings.Cut at a slash, without its search for a longer separator.
func cutLevel(topic string) (level, rest string, more bool) {
	if i := strings.IndexByte(topic, '/'); i >= 0 {
		return topic[:i], topic[i+1:], true
	}
	return topic, "", false
}

// hidesFrom reports whether a filter starts with a wildcard and other with $, which that does not match.
func hidesFrom(filter, other string) bool {
	return strings.HasPrefix(other, "$") && (filter == "#" || filter == "+" || strings.HasPrefix(filter, "+/"))
}

// covers reports whether a filter matches a topic or, if that is a filter too, every topic that it matches.
func covers(filter, topic string) bool {
	if hidesFrom(filter, topic) {
		return false
	}
	if topic == "#" {
		topic = "+/#" // every topic has a first level
	}
	for filter != "#" {
		want, wantRest, wantsMore := cutLevel(filter)
		got, gotRest, hasMore := cutLevel(topic)
		if want != got && (want != "+" || got == "#") {
			return false
		}
		if !wantsMore || !hasMore {
			return !hasMore && (!wantsMore || wantRest == "#")
		}
		filter, topic = wantRest, gotRest
	}
	return true
}

// overlaps reports whether some topic matches both filters.
func overlaps(a, b string) bool {
	if hidesFrom(a, b) || hidesFrom(b, a) {
		return false
	}
	for a != "#" && b != "#" {
		first, aRest, aGoesOn := cutLevel(a)
		second, bRest, bGoesOn := cutLevel(b)
		if first != second && first != "+" && second != "+" {
			return false
		}
		if !aGoesOn || !bGoesOn {
			return (!aGoesOn || aRest == "#") && (!bGoesOn || bRest == "#")
		}
		a, b = aRest, bRest
	}
	return true
}
