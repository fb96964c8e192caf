// A minimal shim on YuniKorn's published bindings, with none of Allot's extensions.
// It offers a node of two cores and passes five asks of one core through it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/apache/yunikorn-scheduler-interface/lib/go/si"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	rmID  = "go"
	appID = "hello"
	asks  = 5
)

func main() {
	server := flag.String("server", "127.0.0.1:9081", "the address of allot serve")
	flag.Parse()
	if err := run(*server, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(server string, out io.Writer) error {
	conn, err := grpc.NewClient(server, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	scheduler := si.NewSchedulerClient(conn)

	registration := &si.RegisterResourceManagerRequest{RmID: rmID}
	if _, err := scheduler.RegisterResourceManager(ctx, registration); err != nil {
		return fmt.Errorf("register: %w", err)
	}
	// The streams are not ordered against each other, so each step waits for its verdict.
	if err := addNode(ctx, scheduler); err != nil {
		return fmt.Errorf("add the node: %w", err)
	}
	if err := addApplication(ctx, scheduler); err != nil {
		return fmt.Errorf("add the application: %w", err)
	}
	if err := allocate(ctx, scheduler, out); err != nil {
		return fmt.Errorf("allocate: %w", err)
	}
	return nil
}

func cores(count int64) *si.Resource {
	return &si.Resource{Resources: map[string]*si.Quantity{"vcore": {Value: 1000 * count}}}
}

func addNode(ctx context.Context, scheduler si.SchedulerClient) error {
	stream, err := scheduler.UpdateNode(ctx)
	if err != nil {
		return err
	}
	node := &si.NodeInfo{NodeID: "node-1", Action: si.NodeInfo_CREATE, SchedulableResource: cores(2)}
	if err := stream.Send(&si.NodeRequest{RmID: rmID, Nodes: []*si.NodeInfo{node}}); err != nil {
		return err
	}
	response, err := stream.Recv()
	if rejected := response.GetRejected(); len(rejected) > 0 {
		return errors.New(rejected[0].Reason)
	}
	return err
}

func addApplication(ctx context.Context, scheduler si.SchedulerClient) error {
	stream, err := scheduler.UpdateApplication(ctx)
	if err != nil {
		return err
	}
	err = stream.Send(&si.ApplicationRequest{RmID: rmID, New: []*si.AddApplicationRequest{{
		ApplicationID: appID,
		QueueName:     "root.default",
		Ugi:           &si.UserGroupInformation{User: "gopher"},
		// The default configuration places by namespace.
		Tags: map[string]string{"namespace": "default"},
	}}})
	if err != nil {
		return err
	}
	response, err := stream.Recv()
	if rejected := response.GetRejected(); len(rejected) > 0 {
		return errors.New(rejected[0].Reason)
	}
	return err
}

// allocate gives each allocation back at once, which makes room for the next ask.
func allocate(ctx context.Context, scheduler si.SchedulerClient, out io.Writer) error {
	stream, err := scheduler.UpdateAllocation(ctx)
	if err != nil {
		return err
	}
	request := &si.AllocationRequest{RmID: rmID}
	for n := range asks {
		request.Allocations = append(request.Allocations, &si.Allocation{
			AllocationKey:    fmt.Sprintf("task-%d", n),
			ApplicationID:    appID,
			ResourcePerAlloc: cores(1),
		})
	}
	if err := stream.Send(request); err != nil {
		return err
	}
	for confirmed := 0; confirmed < asks; {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		if rejected := response.RejectedAllocations; len(rejected) > 0 {
			return errors.New(rejected[0].Reason)
		}
		confirmed += len(response.Released)
		for _, allocation := range response.New {
			// A real shim starts the work here, and releases it when it ends.
			fmt.Fprintf(out, "%s runs on %s\n", allocation.AllocationKey, allocation.NodeID)
			if err := stream.Send(release(allocation)); err != nil {
				return err
			}
		}
	}
	return nil
}

func release(allocation *si.Allocation) *si.AllocationRequest {
	return &si.AllocationRequest{RmID: rmID, Releases: &si.AllocationReleasesRequest{
		AllocationsToRelease: []*si.AllocationRelease{{
			PartitionName:   allocation.PartitionName,
			ApplicationID:   allocation.ApplicationID,
			AllocationKey:   allocation.AllocationKey,
			TerminationType: si.TerminationType_STOPPED_BY_RM,
		}},
	}}
}
