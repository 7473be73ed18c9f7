package cli

import "github.com/kubectl-fnrunner/fnrunner/internal/image/registryflags"

// RegistryFlags say how the plugin reaches registries.
type RegistryFlags = registryflags.Flags
