// Package cloudauth gets registry credentials from a pod's workload identity.
// It is apart from package image so that the plugin does not link the clouds' SDKs.
package cloudauth

import (
	"io"

	ecr "github.com/awslabs/amazon-ecr-credential-helper/ecr-login"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/v1/google"
)

// Keychain answers for Amazon ECR and Google's registries, and asks no cloud about any other host.
func Keychain() authn.Keychain {
	return authn.NewMultiKeychain(google.Keychain, authn.NewKeychainFromHelper(ecr.NewECRHelper(ecr.WithLogger(io.Discard))))
}
