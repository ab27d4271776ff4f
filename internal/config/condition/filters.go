package condition

import (
	"cmp"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"

	"github.com/mqttwarden/mqttwarden/rules"
)

// A filter's wildcards and slashes must be the site's own. So a filter is taken apart, down to pieces that are all
// the site's or all the wire's, and each of the latter is made to stand for one name. If a piece is both, the
// expression is refused.

// sources is a set of what may end up in a text.
type sources uint8

const (
	fromWire sources = 1 << iota
	// fromShape is a wildcard or a slash that the site wrote.
	fromShape
)

func (r *rewriter) sourcesOf(e ast.Expr, in *loop) (all sources) {
	if kind := r.tree.GetType(e.ID()).Kind(); kind == types.BoolKind || kind == types.IntKind {
		return 0
	}
	switch function, args := callOf(e); {
	case e.Kind() == ast.LiteralKind:
		if text, _ := textOf(e); shapesFilter(text) {
			return fromShape
		}
	case e.Kind() == ast.IdentKind:
		if l := in.binding(e.AsIdent()); l == nil {
			return fromWire
		} else if l.IterVar() == e.AsIdent() {
			return r.sourcesOf(l.IterRange(), l.outer)
		}
	case function == operators.Index:
		return r.sourcesOf(args[0], in) // the key only chooses
	case function == "split" || function == "replace":
		for i, arg := range args {
			if found := r.sourcesOf(arg, in); i == 1 {
				all |= found &^ fromShape // it is what is taken out
			} else {
				all |= found
			}
		}
	default:
		eachPart(e, in, func(part ast.Expr, in *loop) { all |= r.sourcesOf(part, in) })
	}
	return all
}

func isVariable(e ast.Expr, in *loop, name string) bool {
	return e.AsIdent() == name && in.binding(name) == nil
}

func isTopic(e ast.Expr, in *loop) bool {
	return isVariable(e, in, "topic") || isVariable(e, in, "will_topic")
}

// isSubscription reports whether an expression is one of the variable "filters".
func isSubscription(e ast.Expr, in *loop) bool {
	if function, args := callOf(e); function == operators.Index {
		return isSubscriptions(args[0], in)
	}
	l := in.binding(e.AsIdent())
	return l != nil && l.IterVar() == e.AsIdent() && isSubscriptions(l.IterRange(), l.outer)
}

// isSubscriptions holds for "filters", and for what the macro "filter" leaves of it.
func isSubscriptions(e ast.Expr, in *loop) bool {
	if e.Kind() != ast.ComprehensionKind {
		return isVariable(e, in, "filters")
	}
	c := e.AsComprehension()
	function, args := callOf(c.LoopStep())
	if function != operators.Conditional {
		return false
	}
	function, args = callOf(args[1])
	return function == operators.Add && args[1].AsList().Size() == 1 && isSubscription(args[1].AsList().Elements()[0], &loop{c, in})
}

// guardFilter takes the whole of a filter. One that a client subscribes to is meant to have its wildcards.
func (r *rewriter) guardFilter(e ast.Expr, in *loop) error {
	if isSubscription(e, in) {
		return nil
	}
	if filter, known := r.sample(e, in); known {
		if err := rules.ValidateFilter(filter); err != nil {
			return r.errorAt(e, err.Error())
		}
	}
	return r.guard(e, in)
}

// sample returns a filter with the shape of those that an expression gives, if it has only one.
func (r *rewriter) sample(e ast.Expr, in *loop) (filter string, known bool) {
	if text, ok := textOf(e); ok {
		return text, true
	}
	if function, args := callOf(e); function == operators.Add {
		left, leftKnown := r.sample(args[0], in)
		right, rightKnown := r.sample(args[1], in)
		return left + right, leftKnown && rightKnown
	}
	return "NAME", r.sourcesOf(e, in) == fromWire
}

func (r *rewriter) guard(e ast.Expr, in *loop) error {
	found := r.sourcesOf(e, in)
	function, args := callOf(e)
	l := in.binding(e.AsIdent())
	switch {
	case found&fromWire == 0 || function == asName:
		return nil
	case function == operators.Add:
		return cmp.Or(r.guard(args[0], in), r.guard(args[1], in))
	case function == operators.Conditional:
		return cmp.Or(r.guard(args[1], in), r.guard(args[2], in))
	case isTopic(e, in) || isSubscription(e, in):
		return r.errorAt(e, "in a filter, text from the wire stands for one name, and this has levels", "take one of them with "+topicLevel)
	case found&fromShape == 0 && r.tree.GetType(e.ID()).Kind() != types.ListKind:
		inner := r.make.NewUnspecifiedExpr(r.newID())
		inner.SetKindCase(e)
		e.SetKindCase(r.make.NewCall(e.ID(), asName, inner))
		return nil
	case e.Kind() == ast.ListKind:
		return r.guardEach(e.AsList().Elements(), in)
	case function == "join" || function == "format" && r.sourcesOf(args[0], in)&fromWire == 0:
		return r.guardEach(args, in)
	case function == "replace" && r.sourcesOf(args[0], in)&fromWire == 0 && r.sourcesOf(args[1], in)&fromWire == 0:
		return r.guard(args[2], in)
	case l != nil && uses(l) == 1:
		return r.guard(l.IterRange(), l.outer)
	default:
		return r.errorAt(e, `this mixes text from the wire with "+", "#" or "/" in a way that could widen the filter`,
			`build the filter in place, as in: `+topicMatches+`("meters/" + client_id + "/#", topic)`)
	}
}

func (r *rewriter) guardEach(all []ast.Expr, in *loop) error {
	errs := make([]error, len(all))
	for i, e := range all {
		errs[i] = r.guard(e, in)
	}
	return cmp.Or(errs...)
}

// uses counts how often a loop's variable is named.
func uses(l *loop) (count int) {
	_ = walk(l.LoopStep(), nil, func(e ast.Expr, _ *loop) error {
		if e.AsIdent() == l.IterVar() {
			count++
		}
		return nil
	})
	return count
}
