package condition

import (
	"fmt"
	"math"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/cost"

	"github.com/mqttwarden/mqttwarden/internal/text/hint"
)

// Costs are in CEL's units: about one for each operation, and one for each ten bytes that it reads.
const (
	// usualText and usualItems are the sizes for which the cost is estimated.
	usualText  = 256
	usualItems = 32
	// estimateLimit is the most that a packet of those sizes may cost, and runLimit the most that any may.
	estimateLimit = 100_000
	runLimit      = 1_000_000
	// directLimit is the highest estimate that keeps an expression with no loop under runLimit for the longest texts.
	directLimit = runLimit / (math.MaxUint16 / usualText)
)

// usualSizes is a cost.Estimator.
type usualSizes struct{}

func (usualSizes) EstimateCallCost(string, string, *cost.AstNode, []cost.AstNode) *cost.CallEstimate {
	return nil
}

func (usualSizes) EstimateSize(node cost.AstNode) *cost.SizeEstimate {
	switch node.Type().Kind() {
	case cel.StringKind, cel.BytesKind:
		return &cost.SizeEstimate{Max: usualText}
	case cel.ListKind, cel.MapKind:
		return &cost.SizeEstimate{Max: usualItems}
	default:
		return nil
	}
}

func (c *compiler) estimateCost(tree *cel.Ast) (uint64, error) {
	estimate, err := c.env.EstimateCost(tree, usualSizes{})
	if err != nil || estimate.Max <= estimateLimit {
		return estimate.Max, err
	}
	return 0, hint.With(&Error{Message: fmt.Sprintf("it could cost %d steps for one packet, and the limit is %d", estimate.Max, estimateLimit)},
		`avoid loops within loops; "name in lists.NAME" costs one step for a list of any length`)
}
