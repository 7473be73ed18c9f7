package engine

import (
	"context"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// A Command says where the Engine of one command finds its template, and where it shares its digests.
type Command struct {
	Template TemplateChoice
	// DigestDir, if set, is a directory in which the processes that make up the command share their digests.
	DigestDir string
}

// ForCommand returns an Engine that reads the template, each repository's tags and each image's digest only once, so
// that all calls of a command run the same code. It sets the Config's Templates and Digests itself.
// The Config needs a Pool if the TemplateChoice NeedsCluster.
func ForCommand(config Config, command Command) *Engine {
	e := New(config)
	e.config.Registry = commandTags{registry: config.Registry, tags: newMemo[string, []string](neverForget)}
	e.config.Digests = &commandDigests{
		pool:    config.Pool,
		dir:     command.DigestDir,
		digests: newMemo[string, Resolution](neverForget),
	}
	e.config.Templates = &commandTemplates{
		choice:      command.Template,
		pool:        config.Pool,
		usesWebhook: config.Settings.WrapperImage == "",
		warn:        e.config.Warn,
		reads:       newMemo[string, *podspec.Template](neverForget),
	}
	return e
}

// commandTags lists each repository's tags once.
type commandTags struct {
	registry image.TagLister
	tags     *memo[string, []string]
}

func (c commandTags) Tags(ctx context.Context, ref image.Ref, _ ...image.Credential) ([]string, error) {
	return c.tags.get(ctx, ref.Repository(), func(ctx context.Context) ([]string, error) { return c.registry.Tags(ctx, ref) })
}
