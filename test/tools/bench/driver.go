// The least CSI driver that gets a claim a Heketi block volume: it keeps no record, never retries, and cannot delete.
package main

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
)

var heketi = os.Getenv("HEKETI_URL")
var client = http.Client{
	Transport:     &http.Transport{MaxIdleConnsPerHost: 100},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

func send(method, path, body string) (*http.Response, []byte, error) {
	encode, now := base64.RawURLEncoding.EncodeToString, time.Now().Unix()
	claims := fmt.Sprintf(`{"iss":"admin","iat":%d,"exp":%d,"qsh":"%x"}`, now, now+60, sha256.Sum256([]byte(method+"&"+path)))
	token := encode([]byte(`{"alg":"HS256","typ":"JWT"}`)) + "." + encode([]byte(claims))
	signature := hmac.New(sha256.New, []byte(os.Getenv("HEKETI_KEY")))
	signature.Write([]byte(token))
	request, _ := http.NewRequest(method, heketi+path, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+token+"."+encode(signature.Sum(nil)))
	reply, err := client.Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if reply.StatusCode >= 400 {
		err = fmt.Errorf("%s %s: %s", method, path, text)
	}
	return reply, text, err
}

func create(name string, gib int64) (string, error) {
	path := "/blockvolumes"
	reply, text, err := send("POST", path, fmt.Sprintf(`{"name":%q,"size":%d,"hacount":3}`, name, gib))
	// Heketi points at the job, which is pending until it points at the volume.
	for err == nil && (reply.StatusCode != http.StatusOK || reply.Header.Get("X-Pending") != "") {
		if next := reply.Header.Get("Location"); next != "" {
			path = next
		}
		reply, text, err = send("GET", path, "")
	}
	var volume struct{ Id string }
	if err == nil {
		err = json.Unmarshal(text, &volume)
	}
	return volume.Id, err
}

type driver struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
}

func (driver) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}

func (driver) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: os.Getenv("PROVISIONER_NAME")}, nil
}

func (driver) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	service := &csi.PluginCapability_Service{Type: csi.PluginCapability_Service_CONTROLLER_SERVICE}
	capability := &csi.PluginCapability{Type: &csi.PluginCapability_Service_{Service: service}}
	return &csi.GetPluginCapabilitiesResponse{Capabilities: []*csi.PluginCapability{capability}}, nil
}

func (driver) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	rpc := &csi.ControllerServiceCapability_RPC{Type: csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME}
	capability := &csi.ControllerServiceCapability{Type: &csi.ControllerServiceCapability_Rpc{Rpc: rpc}}
	return &csi.ControllerGetCapabilitiesResponse{Capabilities: []*csi.ControllerServiceCapability{capability}}, nil
}

func (driver) CreateVolume(_ context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	bytes := request.CapacityRange.RequiredBytes
	id, err := create(request.Name, bytes>>30)
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: id, CapacityBytes: bytes}}, err
}

func main() {
	listener, err := net.Listen("unix", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	csi.RegisterIdentityServer(server, driver{})
	csi.RegisterControllerServer(server, driver{})
	log.Print("listening")
	log.Fatal(server.Serve(listener))
}
