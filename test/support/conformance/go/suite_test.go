// Kubernetes' external storage suite, without the rest of its end-to-end tests, which take long to compile.
package suite

import (
	"flag"
	"os"
	"testing"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"k8s.io/kubernetes/test/e2e/framework"
	"k8s.io/kubernetes/test/e2e/framework/config"

	// This adds the flag -storage.testdriver, which defines the specs.
	_ "k8s.io/kubernetes/test/e2e/storage/external"
)

func TestMain(tests *testing.M) {
	for _, register := range []func(*flag.FlagSet){framework.RegisterCommonFlags, framework.RegisterClusterFlags} {
		register(flag.CommandLine)
	}
	config.CopyFlags(config.Flags, flag.CommandLine)
	flag.Parse()
	framework.AfterReadingAllFlags(&framework.TestContext)
	os.Exit(tests.Run())
}

func TestStorage(t *testing.T) {
	gomega.RegisterFailHandler(framework.Fail)
	suiteConfig, reporterConfig := framework.CreateGinkgoConfig()
	ginkgo.RunSpecs(t, "Storage", suiteConfig, reporterConfig)
}
