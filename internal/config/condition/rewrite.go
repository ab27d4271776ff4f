package condition

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
)

// rewriter changes a checked expression in place. It turns searches of lists and networks into lookups, and
// guards the filters of topic functions.
type rewriter struct {
	*compiler
	tree   *ast.AST
	make   ast.ExprFactory
	lastID int64
}

func (c *compiler) rewrite(tree *ast.AST) error {
	r := &rewriter{compiler: c, tree: tree, make: ast.NewExprFactory(), lastID: ast.MaxID(tree)}
	return cmp.Or(walk(tree.Expr(), nil, r.useSets), walk(tree.Expr(), nil, r.checkCall))
}

func (r *rewriter) newID() int64 {
	r.lastID++
	return r.lastID
}

func (r *rewriter) literal(value ref.Val) ast.Expr {
	e := r.make.NewLiteral(r.newID(), value)
	r.tree.SetType(e.ID(), types.StringType)
	return e
}

// loop is a macro such as exists, within those of outer.
type loop struct {
	ast.ComprehensionExpr
	outer *loop
}

// binding returns the loop that declares a name, or nil.
func (l *loop) binding(name string) *loop {
	for l != nil && l.IterVar() != name && l.AccuVar() != name {
		l = l.outer
	}
	return l
}

// walk visits an expression and then its parts, up to the first error.
func walk(e ast.Expr, in *loop, visit func(ast.Expr, *loop) error) error {
	err := visit(e, in)
	eachPart(e, in, func(part ast.Expr, in *loop) {
		if err == nil {
			err = walk(part, in, visit)
		}
	})
	return err
}

func eachPart(e ast.Expr, in *loop, visit func(ast.Expr, *loop)) {
	var parts []ast.Expr
	switch e.Kind() {
	case ast.CallKind:
		parts = operands(e.AsCall())
	case ast.ListKind:
		parts = e.AsList().Elements()
	case ast.SelectKind:
		parts = []ast.Expr{e.AsSelect().Operand()}
	case ast.MapKind:
		for _, entry := range e.AsMap().Entries() {
			parts = append(parts, entry.AsMapEntry().Key(), entry.AsMapEntry().Value())
		}
	case ast.StructKind:
		for _, entry := range e.AsStruct().Fields() {
			parts = append(parts, entry.AsStructField().Value())
		}
	case ast.ComprehensionKind:
		c := e.AsComprehension()
		visit(c.IterRange(), in)
		parts, in = []ast.Expr{c.AccuInit(), c.LoopCondition(), c.LoopStep(), c.Result()}, &loop{c, in}
	default:
	}
	for _, part := range parts {
		visit(part, in)
	}
}

// operands returns a call's arguments, behind its receiver if it has one.
func operands(call ast.CallExpr) []ast.Expr {
	if call.IsMemberFunction() {
		return append([]ast.Expr{call.Target()}, call.Args()...)
	}
	return call.Args()
}

// callOf returns the function and the operands of a call, and "" for any other expression.
func callOf(e ast.Expr) (string, []ast.Expr) {
	if e.Kind() != ast.CallKind {
		return "", nil
	}
	return e.AsCall().FunctionName(), operands(e.AsCall())
}

func textOf(e ast.Expr) (string, bool) {
	if e.Kind() != ast.LiteralKind {
		return "", false
	}
	text, ok := e.AsLiteral().(types.String)
	return string(text), ok
}

// listOf returns the list that an expression names. One that was not read is empty.
func (r *rewriter) listOf(e ast.Expr) *List {
	name, isList := strings.CutPrefix(e.AsIdent(), listPrefix)
	switch {
	case !isList:
		return nil
	case r.lists[name] == nil:
		return NewList(nil)
	default:
		return r.lists[name]
	}
}

// mostSpelledOut is the longest list that an expression may go through.
const mostSpelledOut = estimateLimit / 10

func (r *rewriter) useSets(e ast.Expr, in *loop) error {
	switch function, args := callOf(e); {
	case function == operators.In && r.listOf(args[1]) != nil:
		if err := r.checkLookup(args[0], args[1], in); err != nil {
			return err
		}
		r.lookUp(e, args[0], r.listOf(args[1]))
	case function == inNetwork:
		networks, err := r.networksOf(args[1])
		if err != nil {
			return err
		}
		r.lookUp(e, args[0], networks)
	case r.listOf(e) != nil:
		list := r.listOf(e)
		if list.Len() > mostSpelledOut {
			return r.errorAt(e, fmt.Sprintf("%s has %d names, which would cost too much to go through", e.AsIdent(), list.Len()),
				fmt.Sprintf(`"name in %s" costs one step for a list of any length`, e.AsIdent()))
		}
		var names []ast.Expr
		for name := range list.names {
			names = append(names, r.literal(types.String(name)))
		}
		e.SetKindCase(r.make.NewList(e.ID(), names, nil))
	}
	return nil
}

func (r *rewriter) lookUp(e, text ast.Expr, s set) {
	e.SetKindCase(r.make.NewCall(e.ID(), inSet, text, r.make.NewLiteral(r.newID(), types.Int(len(r.sets)))))
	r.sets = append(r.sets, s)
}

func (r *rewriter) checkCall(e ast.Expr, in *loop) error {
	switch function, args := callOf(e); function {
	case topicMatches:
		if text, _ := textOf(args[1]); strings.ContainsAny(text, "+#") && !isSubscription(args[0], in) {
			return r.errorAt(args[1], "the filter comes first, and the topic second", fmt.Sprintf("write %s(%q, ...)", topicMatches, text))
		}
		return r.guardFilter(args[0], in)
	case topicOverlaps:
		if isTopic(args[1], in) {
			return r.guardFilter(args[0], in)
		}
		return cmp.Or(r.guardFilter(args[0], in), r.guardFilter(args[1], in))
	case overloads.Matches:
		if r.sourcesOf(args[1], in)&fromWire != 0 {
			return r.errorAt(args[1], "a client could choose this regular expression", "use ==, startsWith or "+topicMatches+" with a name from the wire")
		}
		text, _ := textOf(args[1])
		if _, err := regexp.Compile(text); err != nil {
			return r.errorAt(args[1], err.Error(), "matches takes a regular expression; for a topic filter, use "+topicMatches)
		}
	case operators.Equals, operators.NotEquals:
		return cmp.Or(r.checkComparison(args[0], args[1], in), r.checkComparison(args[1], args[0], in))
	case operators.In:
		for _, value := range args[1].AsList().Elements() {
			if err := r.checkComparison(args[0], value, in); err != nil {
				return err
			}
		}
	}
	return nil
}
