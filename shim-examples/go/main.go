// A minimal shim on YuniKorn's published bindings. It offers a node of two cores,
// and passes five pretend tasks of one core through it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/apache/yunikorn-scheduler-interface/lib/go/si"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

const (
	rmID      = "go"
	appID     = "hello"
	taskCount = 5
)

// shim holds the truth about what waits and what runs, which outlives any connection.
type shim struct {
	// Those that have not ended. One that runs has a NodeID.
	tasks []*si.Allocation
	// start begins a task's work, and sends the task to ended when that is over.
	start func(task *si.Allocation)
	ended chan *si.Allocation
	// That of the latest registration.
	epoch uint64
}

func main() {
	var id identity
	servers := flag.String("server", "127.0.0.1:9081", "several addresses, with commas between, are tried in turn")
	runTime := flag.Duration("run-time", 100*time.Millisecond, "how long each task runs")
	patience := flag.Duration("patience", time.Minute, "how long to wait for an absent server")
	flag.StringVar(&id.ca, "ca", "", "use TLS, and trust the authorities in this `file`")
	flag.StringVar(&id.cert, "cert", "", "a `file` with a client certificate")
	flag.StringVar(&id.key, "key", "", "a `file` with its private key")
	flag.StringVar(&id.tokenFile, "token-file", "", "a `file` that holds a bearer token")
	flag.StringVar(&id.serverName, "server-name", "", "the `name` in the server's certificate")
	flag.Parse()
	s := newShim(os.Stdout, func() { time.Sleep(*runTime) })
	if err := s.run(strings.Split(*servers, ","), id, *patience); err != nil {
		log.Fatal(err)
	}
}

func newShim(out io.Writer, work func()) *shim {
	s := &shim{ended: make(chan *si.Allocation, taskCount)}
	s.start = func(task *si.Allocation) {
		fmt.Fprintf(out, "%s runs on %s\n", task.AllocationKey, task.NodeID)
		go func() {
			work()
			s.ended <- task
		}()
	}
	for n := range taskCount {
		key := fmt.Sprintf("task-%d", n)
		s.tasks = append(s.tasks, &si.Allocation{AllocationKey: key, ApplicationID: appID, ResourcePerAlloc: cores(1)})
	}
	return s
}

// run tries the servers in turn. A standby answers UNAVAILABLE, like one that is down.
func (s *shim) run(servers []string, id identity, patience time.Duration) error {
	aloneSince := time.Now()
	for turn := 0; ; turn++ {
		server, epoch := strings.TrimSpace(servers[turn%len(servers)]), s.epoch
		err := s.session(server, id)
		passing := []codes.Code{codes.Unavailable, codes.DeadlineExceeded, codes.FailedPrecondition}
		if !errors.Is(err, io.EOF) && !slices.Contains(passing, status.Code(err)) {
			return err
		}
		if s.epoch != epoch {
			aloneSince = time.Now()
		}
		if time.Since(aloneSince) > patience {
			return fmt.Errorf("no server for %v: %w", patience, err)
		}
		log.Printf("%s: %v", server, err)
		time.Sleep(500 * time.Millisecond)
	}
}

// session registers, replays everything, and returns nil when no task is left.
func (s *shim) session(server string, id identity) error {
	ctx, conn, err := id.dial(context.Background(), server)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	scheduler := si.NewSchedulerClient(conn)

	// The streams are not ordered against each other, so each step waits for its verdict.
	for _, step := range []func(context.Context, si.SchedulerClient) error{s.register, s.addNode, s.addApplication, s.allocate} {
		if err := step(ctx, scheduler); err != nil {
			return err
		}
	}
	return nil
}

// check refuses what a leader says after another has taken over, as a paused one may.
func (s *shim) check(answer proto.Message, field protowire.Number, err error) error {
	if err != nil {
		return err
	}
	if epoch := epochOf(answer, field); epoch < s.epoch {
		return status.Errorf(codes.Unavailable, "dropped an answer of epoch %d, which is before %d", epoch, s.epoch)
	}
	return nil
}

func cores(count int64) *si.Resource {
	return &si.Resource{Resources: map[string]*si.Quantity{"vcore": {Value: 1000 * count}}}
}

func (s *shim) register(ctx context.Context, scheduler si.SchedulerClient) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	response, err := scheduler.RegisterResourceManager(ctx, &si.RegisterResourceManagerRequest{RmID: rmID})
	if err := s.check(response, registrationEpoch, err); err != nil {
		return err
	}
	s.epoch = epochOf(response, registrationEpoch)
	return nil
}

// The errors of Send are left alone here and below: Recv reports their cause.
func (s *shim) addNode(ctx context.Context, scheduler si.SchedulerClient) error {
	stream, err := scheduler.UpdateNode(ctx)
	if err != nil {
		return err
	}
	node := &si.NodeInfo{NodeID: "node-1", Action: si.NodeInfo_CREATE, SchedulableResource: cores(2)}
	stream.Send(&si.NodeRequest{RmID: rmID, Nodes: []*si.NodeInfo{node}})
	response, err := stream.Recv()
	if err = s.check(response, responseEpoch, err); err == nil && len(response.Rejected) > 0 {
		return fmt.Errorf("the node was rejected: %s", response.Rejected[0].Reason)
	}
	return err
}

func (s *shim) addApplication(ctx context.Context, scheduler si.SchedulerClient) error {
	stream, err := scheduler.UpdateApplication(ctx)
	if err != nil {
		return err
	}
	stream.Send(&si.ApplicationRequest{RmID: rmID, New: []*si.AddApplicationRequest{{
		ApplicationID: appID,
		QueueName:     "root.default",
		Ugi:           &si.UserGroupInformation{User: "gopher"},
		// The default configuration places by namespace.
		Tags: map[string]string{"namespace": "default"},
	}}})
	response, err := stream.Recv()
	if err = s.check(response, responseEpoch, err); err == nil && len(response.Rejected) > 0 {
		return fmt.Errorf("the application was rejected: %s", response.Rejected[0].Reason)
	}
	return err
}

func (s *shim) allocate(ctx context.Context, scheduler si.SchedulerClient) error {
	stream, err := scheduler.UpdateAllocation(ctx)
	if err != nil {
		return err
	}
	// In one request, so that no ask is placed on the room of a task that already runs.
	stream.Send(&si.AllocationRequest{RmID: rmID, Allocations: s.tasks})
	type received struct {
		response *si.AllocationResponse
		err      error
	}
	responses := make(chan received)
	go func() {
		for {
			response, err := stream.Recv()
			select {
			case responses <- received{response, err}:
			case <-ctx.Done():
				return
			}
		}
	}()
	for {
		if len(s.tasks) == 0 {
			// The server applies what we sent, and then ends the stream.
			stream.CloseSend()
		}
		select {
		case task := <-s.ended:
			s.tasks = slices.DeleteFunc(s.tasks, func(other *si.Allocation) bool { return other == task })
			stream.Send(release(task))
		case next := <-responses:
			if next.err != nil && len(s.tasks) == 0 {
				return nil
			}
			if err := s.check(next.response, responseEpoch, next.err); err != nil {
				return err
			}
			if err := s.handle(next.response); err != nil {
				return err
			}
		}
	}
}

func (s *shim) handle(response *si.AllocationResponse) error {
	if rejected := response.RejectedAllocations; len(rejected) > 0 {
		return fmt.Errorf("an ask was rejected: %s", rejected[0].Reason)
	}
	for _, allocation := range response.New {
		for _, task := range s.tasks {
			// A task that was replayed is echoed, and must not start again.
			if task.AllocationKey == allocation.AllocationKey && task.NodeID == "" {
				task.NodeID = allocation.NodeID
				s.start(task)
			}
		}
	}
	return nil
}

func release(task *si.Allocation) *si.AllocationRequest {
	return &si.AllocationRequest{RmID: rmID, Releases: &si.AllocationReleasesRequest{
		AllocationsToRelease: []*si.AllocationRelease{{
			ApplicationID:   task.ApplicationID,
			AllocationKey:   task.AllocationKey,
			TerminationType: si.TerminationType_STOPPED_BY_RM,
		}},
	}}
}
