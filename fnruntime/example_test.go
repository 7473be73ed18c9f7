//go:build unix

package fnruntime_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/fnruntime"
)

// This runs a function of kpt's catalog as a filter, in the cluster of the current kubeconfig.
func Example() {
	config, err := clientcmd.BuildConfigFromKubeconfigGetter("", clientcmd.NewDefaultClientConfigLoadingRules().Load)
	if err != nil {
		log.Fatal(err)
	}
	runtime, err := fnruntime.New(config, fnruntime.Options{Namespace: "ci"})
	if err != nil {
		log.Fatal(err)
	}
	defer runtime.Close()

	ctx := context.Background()
	function, err := runtime.Function(ctx, "set-namespace:v0.4.5")
	if err == nil {
		err = function.Run(ctx, os.Stdin, os.Stdout)
	}
	if exit, ok := errors.AsType[*fnruntime.ExitError](err); ok {
		fmt.Println("the function failed:", exit.Stderr)
	} else if err != nil {
		fmt.Println("the function could not be run:", err)
	}
}

// Errors wrap exported values, so that a caller need not read their text.
func ExampleRuntime_Function() {
	runtime, err := fnruntime.New(&rest.Config{Host: "https://cluster.example"}, fnruntime.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer runtime.Close()

	_, err = runtime.Function(context.Background(), "Set Namespace")
	fmt.Println(errors.Is(err, fnruntime.ErrInvalidImage))
	// Output: true
}

const configMap = `apiVersion: v1
kind: ConfigMap
metadata:
  name: theme
data:
  colour: red # for now
`

// A function is one step of a kio.Pipeline. Comments survive it.
func ExampleFunction_Filter() {
	runtime, stop := fnruntime.NewSimulated() // Use fnruntime.New for a real cluster.
	defer stop()

	ctx := context.Background()
	paint, err := runtime.Function(ctx, "paint-blue:v1.0.0")
	if err != nil {
		log.Fatal(err)
	}
	// The filter annotates each resource with a file's path, which this writer does not need.
	paths := []string{kioutil.PathAnnotation, "config.kubernetes.io/path"}
	err = kio.Pipeline{
		Inputs:  []kio.Reader{&kio.ByteReader{Reader: strings.NewReader(configMap)}},
		Filters: []kio.Filter{paint.Filter(ctx, nil)},
		Outputs: []kio.Writer{kio.ByteWriter{Writer: os.Stdout, ClearAnnotations: paths}},
	}.Execute()
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// apiVersion: v1
	// kind: ConfigMap
	// metadata:
	//   name: theme
	// data:
	//   colour: blue # for now
}

// A validator's results reach the caller, and one of severity "error" fails the call.
func ExampleFunction_Apply() {
	runtime, stop := fnruntime.NewSimulated() // Use fnruntime.New for a real cluster.
	defer stop()

	ctx := context.Background()
	validator, err := runtime.Function(ctx, "forbid-red:v1.0.0")
	if err != nil {
		log.Fatal(err)
	}
	_, results, err := validator.Apply(ctx, []*yaml.RNode{yaml.MustParse(configMap)}, nil)
	for _, result := range results {
		fmt.Println(result.Severity, "in", result.Field.Path+":", result.Message)
	}
	_, failed := errors.AsType[*fnruntime.ResultsError](err)
	fmt.Println("failed:", failed)
	// Output:
	// error in data.colour: red is not allowed
	// failed: true
}

// Run passes bytes to the function, and reports its exit code and stderr.
func ExampleFunction_Run() {
	runtime, stop := fnruntime.NewSimulated() // Use fnruntime.New for a real cluster.
	defer stop()

	ctx := context.Background()
	broken, err := runtime.Function(ctx, "broken:v1.0.0")
	if err != nil {
		log.Fatal(err)
	}
	input := strings.NewReader("{apiVersion: config.kubernetes.io/v1, kind: ResourceList, items: []}")
	err = broken.Run(ctx, input, os.Stdout)
	if exit, ok := errors.AsType[*fnruntime.ExitError](err); ok {
		fmt.Printf("exit code %d: %s", exit.Code, exit.Stderr)
	}
	// Output: exit code 3: the function config is missing
}
