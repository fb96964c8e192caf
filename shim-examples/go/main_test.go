package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"math"
	"math/big"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// serve starts the binary that ALLOT_BINARY names, and returns its gRPC address and process.
func serve(t *testing.T, flags ...string) (string, *os.Process) {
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
	return line.Grpc, server.Process
}

const everyTaskOnce = `task-0 runs on node-1
task-1 runs on node-1
task-2 runs on node-1
task-3 runs on node-1
task-4 runs on node-1
`

func write(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// expect runs a shim to its end. An empty problem means that all of its tasks must run.
func expect(t *testing.T, problem, server string, id identity) {
	t.Helper()
	var out strings.Builder
	err := newShim(&out, func() {}).run([]string{server}, id, 0)
	if problem == "" && (err != nil || out.String() != everyTaskOnce) {
		t.Fatalf("got %v after:\n%s", err, &out)
	}
	if problem != "" && (err == nil || !strings.Contains(err.Error(), problem)) {
		t.Fatalf("got %v, want %q", err, problem)
	}
}

func TestEveryAskRunsOnceAndInOrder(t *testing.T) {
	server, _ := serve(t)
	expect(t, "", server, identity{})
}

func TestARejectionReachesTheClient(t *testing.T) {
	config := write(t, "queues.yaml", "partitions: [{queues: [{name: other, submitacl: '*'}]}]")
	server, _ := serve(t, "--config", config)
	expect(t, "no placement rule matched", server, identity{})
}

func TestRunningTasksAreReplayedToTheNextServer(t *testing.T) {
	for _, fault := range []os.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		first, process := serve(t)
		second, _ := serve(t)
		var out strings.Builder
		started, finish, done := make(chan bool, taskCount), make(chan bool), make(chan error)
		s := newShim(&out, func() {
			started <- true
			<-finish
		})
		go func() { done <- s.run([]string{first, second}, identity{}, time.Minute) }()
		<-started
		<-started
		process.Signal(fault)
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
			listed, _ := exec.Command(os.Getenv("ALLOT_BINARY"), "apps", "-o", "json", "--server", second).Output()
			if strings.Contains(string(listed), `"allocations": "2"`) && strings.Contains(string(listed), `"pendingAsks": "3"`) {
				break
			}
			if time.Now().After(deadline) {
				t.Fatalf("after %v, the second server has %s", fault, listed)
			}
		}
		if len(started) > 0 {
			t.Fatal("a task started on a full node")
		}
		close(finish)
		if err := <-done; err != nil || out.String() != everyTaskOnce {
			t.Fatalf("got %v after:\n%s", err, &out)
		}
	}
}

func TestAServerOfAnOlderEpochIsNotObeyed(t *testing.T) {
	server, _ := serve(t)
	s := newShim(io.Discard, func() { t.Error("a task started") })
	s.epoch = math.MaxUint64
	if err := s.run([]string{server}, identity{}, 0); err == nil || !strings.Contains(err.Error(), "dropped an answer") {
		t.Fatalf("got %v", err)
	}
}

// selfSigned returns a file with a certificate, and a file with its key.
func selfSigned(t *testing.T, name string) (string, string) {
	key, keyErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{CommonName: name},
		DNSNames:     []string{name},
		NotBefore:    time.Now().Add(-time.Hour),
		NotAfter:     time.Now().Add(time.Hour),
	}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, privateErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(keyErr, certificateErr, privateErr); err != nil {
		t.Fatal(err)
	}
	file := func(kind string, bytes []byte) string {
		return write(t, name+".pem", string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: bytes})))
	}
	return file("CERTIFICATE", certificate), file("PRIVATE KEY", private)
}

func TestTheShimProvesWhoItIs(t *testing.T) {
	serverCert, serverKey := selfSigned(t, "server.test")
	cert, key := selfSigned(t, "shim.test")
	token := write(t, "token", "a-token-for-this-test\n")
	identities := write(t, "identities.yaml", `identities:
  - {name: by-token, role: shim, rmID: go, token: a-token-for-this-test}
  - {name: by-certificate, role: shim, rmID: go, certificate: shim.test}`)
	server, _ := serve(t, "--tls-cert", serverCert, "--tls-key", serverKey, "--tls-client-ca", cert, "--identities", identities)

	expect(t, "", server, identity{ca: serverCert, serverName: "server.test", tokenFile: token})
	expect(t, "", server, identity{ca: serverCert, serverName: "server.test", cert: cert, key: key})
	expect(t, "Unauthenticated", server, identity{ca: serverCert, serverName: "server.test"})
	expect(t, "unknown authority", server, identity{ca: cert, serverName: "server.test", tokenFile: token})
}
