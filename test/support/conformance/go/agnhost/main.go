// Kubernetes' agnhost program, with only the commands that the storage suite runs.
package main

import (
	"log"

	"github.com/spf13/cobra"
	"k8s.io/kubernetes/test/images/agnhost/mounttest"
	"k8s.io/kubernetes/test/images/agnhost/pause"
)

func main() {
	var agnhost cobra.Command
	agnhost.AddCommand(mounttest.CmdMounttest, pause.CmdPause)
	if err := agnhost.Execute(); err != nil {
		log.Fatal(err)
	}
}
