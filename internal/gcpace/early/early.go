// Package early starts gcpace before Kubernetes' packages are initialised, which alone would cause a collection.
// Go initialises packages in the order of their paths, as far as their imports allow.
package early

import "github.com/kubectl-fnrunner/fnrunner/internal/gcpace"

func init() { gcpace.Start() }
