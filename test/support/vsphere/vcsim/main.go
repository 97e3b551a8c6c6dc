// Runs VMware's vCenter simulator on loopback until standard input closes, and prints its address.
package main

import (
	"fmt"
	"io"
	"log"
	"net/url"
	"os"

	_ "github.com/vmware/govmomi/pbm/simulator"
	"github.com/vmware/govmomi/simulator"
	_ "github.com/vmware/govmomi/vapi/simulator"
)

func main() {
	// Two datacenters with a cluster of two hosts each. The tests add datastores and VMs.
	model := simulator.VPX()
	model.Datacenter, model.ClusterHost = 2, 2
	model.Host, model.Datastore, model.Machine, model.Portgroup = 0, 0, 0, 0
	if err := model.Create(); err != nil {
		log.Fatal(err)
	}
	defer model.Remove()

	// With no user named here it takes any login. The proxy in front checks passwords.
	model.Service.Listen = &url.URL{Host: "127.0.0.1:0"}
	model.Service.RegisterEndpoints = true
	serveControls(model)
	fmt.Println(model.Service.NewServer().URL.Host)
	_, _ = io.Copy(io.Discard, os.Stdin)
	_ = os.RemoveAll(os.Args[1])
}
