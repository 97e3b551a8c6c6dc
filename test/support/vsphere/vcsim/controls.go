// States that a real vCenter gets into, and for which the simulator has no call.
package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"
)

type control struct {
	Type, Id string
	// Merged into the part of the object that the route names.
	Set json.RawMessage
	// The name of a task; or a disk's id, and the datastore that it is to be on, under which path.
	Name, Disk, To, Path string
}

func serveControls(model *simulator.Model) {
	route := func(name string, act func(*simulator.Context, types.ManagedObjectReference, control) (any, error)) {
		model.Service.HandleFunc("/control/"+name, func(reply http.ResponseWriter, request *http.Request) {
			var input control
			var result any
			err := json.NewDecoder(request.Body).Decode(&input)
			if err == nil {
				ctx := simulator.NewContext()
				ctx.Map = model.Map()
				result, err = act(ctx, types.ManagedObjectReference{Type: input.Type, Value: input.Id}, input)
			}
			if err != nil {
				http.Error(reply, err.Error(), http.StatusBadRequest)
				return
			}
			_ = json.NewEncoder(reply).Encode(result)
		})
	}
	route("task", startTask)
	route("state", setState)
	route("disk", changeDisk)
}

var taskCount atomic.Int64

// A task on an entity, which runs until SetTaskState ends it.
func startTask(ctx *simulator.Context, entity types.ManagedObjectReference, input control) (any, error) {
	task := simulator.CreateTask(entity, input.Name, nil)
	task.Self = types.ManagedObjectReference{Type: "Task", Value: fmt.Sprintf("task-%d", 9_000_000+taskCount.Add(1))}
	task.Info.Key, task.Info.Task, task.Info.State = task.Self.Value, task.Self, types.TaskInfoStateRunning
	ctx.Map.Put(task)
	return task.Self.Value, nil
}

// A datastore's summary, or a VM's runtime.
func setState(ctx *simulator.Context, ref types.ManagedObjectReference, input control) (_ any, err error) {
	ctx.WithLock(ref, func() {
		switch object := ctx.Map.Get(ref).(type) {
		case *simulator.Datastore:
			err = json.Unmarshal(input.Set, &object.Summary)
		case *simulator.VirtualMachine:
			err = json.Unmarshal(input.Set, &object.Runtime)
		default:
			err = fmt.Errorf("no state to set on %s", ref)
		}
	})
	return
}

// A first-class disk's configuration, and with To its place in the catalogue.
func changeDisk(ctx *simulator.Context, datastore types.ManagedObjectReference, input control) (_ any, err error) {
	manager := ctx.Map.VStorageObjectManager()
	ctx.WithLock(manager, func() {
		catalog, id := manager.Catalog(), types.ID{Id: input.Disk}
		disk := catalog[datastore][id]
		if disk == nil {
			err = fmt.Errorf("no disk %s on %s", input.Disk, datastore)
			return
		}
		if input.To == "" {
			err = json.Unmarshal(input.Set, &disk.Config)
			return
		}
		target := types.ManagedObjectReference{Type: "Datastore", Value: input.To}
		backing := disk.Config.Backing.(*types.BaseConfigInfoDiskFileBackingInfo)
		backing.Datastore, backing.FilePath = target, input.Path
		delete(catalog[datastore], id)
		if catalog[target] == nil {
			catalog[target] = map[types.ID]*simulator.VStorageObject{}
		}
		catalog[target][id] = disk
	})
	return
}
