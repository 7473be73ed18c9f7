package functions

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// scriptFlags name a script, which is a local file or a file in a git repository.
type scriptFlags struct {
	file, runtime, dependencies, repository, ref string
	// image is the name that stands for the script's runtime, or "" without a script.
	image string
}

func (f *scriptFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.file, "script", "", "Run the Python or Node script in `FILE` as the function")
	flags.StringVar(&f.runtime, "runtime", "", "The script's `LANGUAGE[:VERSION]`, python or node (default: by its extension)")
	flags.StringVar(&f.dependencies, "dependencies", "", "The script's requirements.txt or package.json (`FILE`)")
	flags.StringVar(&f.repository, "script-repo", "", "Take --script and --dependencies from the git repository at `URL`")
	flags.StringVar(&f.ref, "script-ref", "", "That repository's branch, tag or commit (`REF`; default: its default branch)")
	cli.CompleteWords(cmd, "runtime", "python", "node")
}

func (f *scriptFlags) complete() error {
	switch {
	case f.file == "" && *f != (scriptFlags{}):
		return errors.New("--runtime, --dependencies, --script-repo and --script-ref need a --script")
	case f.file == "":
		return nil
	case f.ref != "" && f.repository == "":
		return errors.New("--script-ref needs a --script-repo")
	}
	runtime, err := script.RuntimeOf(f.file)
	if f.runtime != "" {
		runtime, err = script.ParseRuntime(f.runtime)
	}
	f.image = runtime.Image()
	return err
}

// localFiles returns the files for --watch to follow. A script from git has none.
func (f *scriptFlags) localFiles() []string {
	if f.repository != "" {
		return nil
	}
	return []string{f.file, f.dependencies}
}

// addTo returns the function config with the script in it, if there is one.
func (f *scriptFlags) addTo(ctx context.Context, env *cli.Env, config *yaml.Node) (*yaml.Node, error) {
	if f.file == "" {
		return config, nil
	}
	read := cli.ReadSmallFile
	if f.repository != "" {
		commit, err := script.Fetch(ctx, f.repository, f.ref)
		if err != nil {
			return nil, cli.FlagError("script-repo", err)
		}
		fmt.Fprintf(env.ErrOut, "Using %s at commit %s\n", f.file, commit.ID)
		read = func(name string) ([]byte, error) { return commit.Read(ctx, name) }
	}
	source, sourceErr := readSource(read, f.file)
	dependencies, dependenciesErr := readDependencies(read, f.dependencies)
	if err := errors.Join(cli.FlagError("script", sourceErr), cli.FlagError("dependencies", dependenciesErr)); err != nil {
		return nil, err
	}
	return script.Script{Name: filepath.ToSlash(f.file), Source: source, Dependencies: dependencies}.AddTo(config), nil
}

// configKeys returns the config entries with which a saved step names the script's files.
// It fails if a later render could not read those files.
func (f *scriptFlags) configKeys(tree *krm.Tree, config *yaml.Node) (map[string]string, error) {
	for _, key := range []string{"source", "dependencies"} {
		if script.HasKey(config, key) {
			return nil, fmt.Errorf("--save: in a saved step the key %q is part of the script; give that parameter another name", key)
		}
	}
	keys := map[string]string{}
	for key, file := range map[string]string{script.SourceFileKey: f.file, script.DependenciesFileKey: f.dependencies} {
		if file == "" {
			continue
		}
		keys[key] = tree.Rel(file)
		if keys[key] == "" {
			return nil, fmt.Errorf("--save needs %s inside the package; move it into %s", file, tree.Shown)
		}
		config = script.WithKey(config, key, keys[key])
	}
	_, err := script.Embed(config, tree.Path)
	return keys, cli.FlagError("save", err)
}

func readSource(read func(string) ([]byte, error), name string) ([]byte, error) {
	source, err := read(name)
	if err != nil {
		return nil, err
	}
	if len(source) == 0 {
		return nil, fmt.Errorf("%s is empty", name)
	}
	// Convert UTF-16. Pass any other encoding through, because a Python file can declare its own.
	if text, err := krm.DecodeText(source); err == nil {
		return text, nil
	}
	return source, nil
}

func readDependencies(read func(string) ([]byte, error), name string) ([]byte, error) {
	if name == "" {
		return nil, nil
	}
	content, err := read(name)
	if err != nil {
		return nil, err
	}
	return krm.DecodeText(content) // In PowerShell, `pip freeze >` writes UTF-16.
}
