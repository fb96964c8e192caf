package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// The numbers of Allot's `epoch` fields, which YuniKorn's bindings keep as unknown.
const (
	registrationEpoch protowire.Number = 1000
	responseEpoch     protowire.Number = 1001
)

// identity names the files that say whom to trust and who we are.
type identity struct{ ca, cert, key, tokenFile, serverName string }

// dial reads the files anew, since they may have been rotated. Calls must use its context.
func (id identity) dial(ctx context.Context, address string) (context.Context, *grpc.ClientConn, error) {
	if id.tokenFile != "" {
		token, err := os.ReadFile(id.tokenFile)
		if err != nil {
			return nil, nil, err
		}
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+strings.TrimSpace(string(token)))
	}
	transport, err := id.transport()
	if err != nil {
		return nil, nil, err
	}
	// The pings find a server that hangs. grpc-go sends one every ten seconds at most.
	pings := keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 3 * time.Second}
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(transport), grpc.WithKeepaliveParams(pings))
	return ctx, conn, err
}

func (id identity) transport() (credentials.TransportCredentials, error) {
	if id.ca == "" && id.cert == "" {
		return insecure.NewCredentials(), nil
	}
	authorities, err := os.ReadFile(id.ca)
	if err != nil {
		return nil, fmt.Errorf("--ca: %w", err)
	}
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: id.serverName}
	if !config.RootCAs.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("--ca: %s holds no certificate", id.ca)
	}
	if id.cert != "" {
		pair, err := tls.LoadX509KeyPair(id.cert, id.key)
		if err != nil {
			return nil, fmt.Errorf("--cert and --key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return credentials.NewTLS(config), nil
}

// epochOf is 0 for a message that has none.
func epochOf(message proto.Message, field protowire.Number) uint64 {
	for rest := message.ProtoReflect().GetUnknown(); len(rest) > 0; {
		number, kind, length := protowire.ConsumeField(rest)
		if length < 0 {
			break
		}
		if number == field && kind == protowire.VarintType {
			epoch, _ := protowire.ConsumeVarint(rest[protowire.SizeTag(number):])
			return epoch
		}
		rest = rest[length:]
	}
	return 0
}
