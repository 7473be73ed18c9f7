// Package cloudauth gets registry credentials from a pod's workload identity.
// It is separate from package image so that the plugin does not link the clouds' SDKs.
package cloudauth

import (
	"io"

	ecr "github.com/awslabs/amazon-ecr-credential-helper/ecr-login"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/v1/google"
)

// Keychain returns credentials for Amazon ECR and Google's registries. For any other host it makes no request.
func Keychain() authn.Keychain {
	amazon := authn.NewKeychainFromHelper(ecr.NewECRHelper(ecr.WithLogger(io.Discard)))
	return authn.NewMultiKeychain(google.Keychain, amazon)
}
