package condition

import (
	"regexp"
	"slices"
	"strings"
	"unsafe"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules"
)

// CEL's interpreter allocates for each text, and costs several times what the rest of a message does. So the
// expressions that most rules have, with no loop and nothing that can fail, are also turned into Go functions. Those
// run while every field that they read is known. Each method here returns nil for anything else.

// direct makes such functions of a rewritten expression.
type direct struct {
	packets []decode.Type
	sets    sets
	// needs gathers what they read.
	needs rules.Part
}

type getter[T any] = func(*rules.View) T

// leaf takes a literal or a variable.
func leaf[T any](d *direct, e ast.Expr) getter[T] {
	if e.Kind() == ast.LiteralKind {
		if value, ok := e.AsLiteral().Value().(T); ok {
			return func(*rules.View) T { return value }
		}
	}
	v := variables[e.AsIdent()]
	if v == nil || e.AsIdent() == "qos" && slices.Contains(d.packets, decode.Subscribe) {
		return nil
	}
	get, _ := v.direct.(getter[T])
	d.needs |= v.needs
	return get
}

// combine applies a test to two operands.
func combine[T any](a, b getter[T], test func(a, b T) bool) getter[bool] {
	if a == nil || b == nil {
		return nil
	}
	return func(v *rules.View) bool { return test(a(v), b(v)) }
}

func equal[T comparable](a, b T) bool { return a == b }

func less(a, b int64) bool { return a < b }

func not(a getter[bool]) getter[bool] {
	if a == nil {
		return nil
	}
	return func(v *rules.View) bool { return !a(v) }
}

func or(a, b getter[bool]) getter[bool] {
	if a == nil || b == nil {
		return nil
	}
	return func(v *rules.View) bool { return a(v) || b(v) }
}

var textTests = map[string]func(a, b string) bool{
	overloads.StartsWith: strings.HasPrefix, overloads.EndsWith: strings.HasSuffix, overloads.Contains: strings.Contains,
}

func (d *direct) test(e ast.Expr) getter[bool] {
	switch function, args := callOf(e); function {
	case "":
		return leaf[bool](d, e)
	case operators.LogicalNot:
		return not(d.test(args[0]))
	case operators.LogicalOr:
		return or(d.test(args[0]), d.test(args[1]))
	case operators.LogicalAnd:
		return not(or(not(d.test(args[0])), not(d.test(args[1]))))
	case operators.Equals:
		return d.equal(args[0], args[1])
	case operators.NotEquals:
		return not(d.equal(args[0], args[1]))
	case operators.Less:
		return d.less(args[0], args[1])
	case operators.Greater:
		return d.less(args[1], args[0])
	case operators.LessEquals:
		return not(d.less(args[1], args[0]))
	case operators.GreaterEquals:
		return not(d.less(args[0], args[1]))
	case operators.In:
		return d.inList(args[0], args[1])
	case inSet:
		index, _ := args[1].AsLiteral().(types.Int)
		return d.inSet(args[0], d.sets[index])
	case topicMatches:
		return d.matches(args[0], args[1])
	case overloads.Matches:
		return d.matchesPattern(args[0], args[1])
	default:
		// The cost of a search is the product of two lengths, so only a literal keeps it within directLimit.
		if function == overloads.Contains && args[0].Kind() != ast.LiteralKind && args[1].Kind() != ast.LiteralKind {
			return nil
		}
		if test := textTests[function]; test != nil {
			return combine(d.text(args[0]), d.text(args[1]), test)
		}
		return nil
	}
}

func (d *direct) equal(a, b ast.Expr) getter[bool] {
	if texts := combine(d.text(a), d.text(b), equal); texts != nil {
		return texts
	}
	return combine(leaf[int64](d, a), leaf[int64](d, b), equal)
}

func (d *direct) less(a, b ast.Expr) getter[bool] {
	return combine(leaf[int64](d, a), leaf[int64](d, b), less)
}

func (d *direct) inList(e, list ast.Expr) (found getter[bool]) {
	for i, element := range list.AsList().Elements() {
		if i == 0 {
			found = d.equal(e, element)
		} else {
			found = or(found, d.equal(e, element))
		}
	}
	return found
}

func (d *direct) inSet(e ast.Expr, s set) getter[bool] {
	if all, isNetworks := s.(*networks); isNetworks && e.AsIdent() == "address" {
		return func(v *rules.View) bool { return all.hasAddr(v.Address()) }
	}
	text := d.text(e)
	if text == nil {
		return nil
	}
	return func(v *rules.View) bool { return s.has(text(v)) }
}

func (d *direct) text(e ast.Expr) getter[string] {
	function, args := callOf(e)
	if function != asName && function != topicLevel {
		return leaf[string](d, e)
	}
	text := d.text(args[0])
	switch index := leaf[int64](d, args[len(args)-1]); {
	case text != nil && function == asName:
		return func(v *rules.View) string { return nameOf(text(v)) }
	case text != nil && index != nil:
		return func(v *rules.View) string { return levelOf(text(v), index(v)) }
	default:
		return nil
	}
}

func (d *direct) matchesPattern(e, pattern ast.Expr) getter[bool] {
	source, isLiteral := textOf(pattern)
	compiled, err := regexp.Compile(source)
	text := d.text(e)
	if !isLiteral || err != nil || text == nil {
		return nil
	}
	return func(v *rules.View) bool { return compiled.MatchString(text(v)) }
}

// pieces returns those of a text that is put together with +.
func (d *direct) pieces(e ast.Expr) []getter[string] {
	if function, args := callOf(e); function == operators.Add {
		return append(d.pieces(args[0]), d.pieces(args[1])...)
	}
	return []getter[string]{d.text(e)}
}

func (d *direct) matches(filter, topic ast.Expr) getter[bool] {
	pieces, text := d.pieces(filter), d.text(topic)
	if text == nil || slices.ContainsFunc(pieces, func(piece getter[string]) bool { return piece == nil }) {
		return nil
	}
	return func(v *rules.View) bool {
		whole := make([]byte, 0, 128)
		for _, piece := range pieces {
			whole = append(whole, piece(v)...)
		}
		return covers(unsafe.String(unsafe.SliceData(whole), len(whole)), text(v))
	}
}
