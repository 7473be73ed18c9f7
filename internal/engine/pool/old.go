package pool

import "github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"

// Function is the earlier name of Group, which the runner still uses.
type Function = Group

// Question is the earlier name of DigestQuery, which the runner still uses.
type Question = DigestQuery

// Function is the earlier name of Group.
func (p *Pool) Function(spec *podspec.Spec, digest string, policy Policy) *Group {
	return p.Group(spec, digest, policy)
}

// Prepare is the earlier form of Prestart.
func (g *Group) Prepare(*struct{}) { g.Prestart(func() {}) }
