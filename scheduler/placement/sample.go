package placement

import (
	"math/rand/v2"

	"skerry.dev/skerry/proto/nodepb"
)

// The best of a few nodes spreads load almost as well as the best of all, and costs the
// same in a region of any size.
const (
	// fewNodes are all compared.
	fewNodes = 32
	// Of more, perKind are taken from those that have the template warm, from those that
	// have it prepared, and from all.
	perKind = 6
)

// A stockIndex finds the nodes that have a template, however few they are.
type stockIndex map[poolKey]map[*node]struct{}

type poolKey struct {
	template string
	warm     bool
}

// update takes nil for a report that there is not.
func (x stockIndex) update(n *node, before, after *nodepb.Report) {
	differs := func(stock, other *nodepb.Stock) bool {
		return other == nil || (stock.GetWarm() > 0) != (other.Warm > 0)
	}
	for template, stock := range before.GetTemplates() {
		if differs(stock, after.GetTemplates()[template]) {
			key := poolKey{template, stock.GetWarm() > 0}
			delete(x[key], n)
			if len(x[key]) == 0 {
				delete(x, key)
			}
		}
	}
	for template, stock := range after.GetTemplates() {
		if differs(stock, before.GetTemplates()[template]) {
			key := poolKey{template, stock.GetWarm() > 0}
			if x[key] == nil {
				x[key] = map[*node]struct{}{}
			}
			x[key][n] = struct{}{}
		}
	}
}

// sample calls visit with some likely nodes, and maybe with one twice. The caller holds mu.
func (f *Fleet) sample(req *Request, visit func(*node)) {
	if home := f.nodes[req.From.GetNode()]; home != nil {
		visit(home)
	}
	for _, warm := range []bool{true, false} {
		taken := 0
		for n := range f.stock[poolKey{req.Template, warm}] { // each range starts at random
			visit(n)
			if taken+1 == perKind {
				break
			}
			taken++
		}
	}
	for range perKind {
		visit(f.sorted[rand.N(len(f.sorted))])
	}
}
