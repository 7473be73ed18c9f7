package fnruntime_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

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

// Errors have types, so a caller need not read their text.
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
