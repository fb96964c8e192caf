package main

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// serve starts the binary that ALLOT_BINARY names, and returns its gRPC address.
func serve(t *testing.T, flags ...string) string {
	args := []string{"serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--log-format", "json"}
	server := exec.Command(os.Getenv("ALLOT_BINARY"), append(args, flags...)...)
	stderr, err := server.StderrPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := server.Start(); err != nil {
		t.Fatalf("set ALLOT_BINARY to the path of allot: %v", err)
	}
	t.Cleanup(func() {
		server.Process.Kill()
		server.Wait()
	})
	var line struct{ Grpc string }
	for lines := json.NewDecoder(stderr); line.Grpc == ""; {
		if err := lines.Decode(&line); err != nil {
			t.Fatal(err)
		}
	}
	return line.Grpc
}

func TestEveryAskRunsOnceAndInOrder(t *testing.T) {
	var out strings.Builder
	if err := run(serve(t), &out); err != nil {
		t.Fatal(err)
	}
	want := `task-0 runs on node-1
task-1 runs on node-1
task-2 runs on node-1
task-3 runs on node-1
task-4 runs on node-1
`
	if out.String() != want {
		t.Fatalf("got:\n%swant:\n%s", &out, want)
	}
}

func TestARejectionReachesTheClient(t *testing.T) {
	config := filepath.Join(t.TempDir(), "queues.yaml")
	text := "partitions: [{queues: [{name: other, submitacl: '*'}]}]"
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	err := run(serve(t, "--config", config), io.Discard)
	if err == nil || !strings.Contains(err.Error(), "no placement rule matched") {
		t.Fatalf("got %v", err)
	}
}
