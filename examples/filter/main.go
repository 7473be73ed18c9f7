// Command filter uses a function in a pod as one step of a kio.Pipeline.
// It sets the namespace of the resources on stdin, in the kubeconfig's cluster:
//
//	go run ./examples/filter -namespace default set-namespace:v0.4.5 prod <app.yaml
package main

import (
	"context"
	"flag"
	"log"
	"os"

	"k8s.io/cli-runtime/pkg/genericclioptions"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/fnruntime"
)

func main() {
	podNamespace := flag.String("namespace", "default", "where the function's pod runs")
	flag.Parse()
	if flag.NArg() != 2 {
		log.Fatal("usage: filter [-namespace NAME] IMAGE NEW_NAMESPACE")
	}
	if err := run(context.Background(), *podNamespace, flag.Arg(0), flag.Arg(1)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, podNamespace, image, newNamespace string) error {
	cluster, err := genericclioptions.NewConfigFlags(false).ToRESTConfig()
	if err != nil {
		return err
	}
	runtime, err := fnruntime.New(cluster, fnruntime.Options{Namespace: podNamespace})
	if err != nil {
		return err
	}
	defer runtime.Close()
	function, err := runtime.Function(ctx, image)
	if err != nil {
		return err
	}
	config := yaml.MustParse("{apiVersion: v1, kind: ConfigMap, metadata: {name: config}}")
	config.SetDataMap(map[string]string{"namespace": newNamespace})
	writer := kio.ByteWriter{Writer: os.Stdout, ClearAnnotations: []string{kioutil.PathAnnotation, "config.kubernetes.io/path"}}
	return kio.Pipeline{
		Inputs:  []kio.Reader{&kio.ByteReader{Reader: os.Stdin}},
		Filters: []kio.Filter{function.Filter(ctx, config)},
		Outputs: []kio.Writer{writer},
	}.Execute()
}
