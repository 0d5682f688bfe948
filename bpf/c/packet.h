/* Reading a packet's headers, and turning a packet into a reset. */
#pragma once

#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>

#include "maps.h"

#define TCP_FIN 0x01
#define TCP_SYN 0x02
#define TCP_RST 0x04
#define TCP_ACK 0x10
#define TCP_URG 0x20

#define IP_OFFSET 0x1fff
#define IP_MORE_FRAGMENTS 0x2000

struct tcp_header {
	__be16 source, dest;
	__be32 seq, ack;
	__u8 words; /* The header's length, in the upper four bits. */
	__u8 flags;
	__be16 window, check, urgent;
};

struct packet {
	struct flow_key key;
	__u32 payload; /* Offset in the skb. */
	__u32 len;     /* Of the payload. */
	__u32 seq, ack;
	__u8 flags; /* TCP's flags, or ICMP's type. */
	bool ipv6;
};

enum direction { OUTBOUND, INBOUND };

static __always_inline __be32 *words(const struct addr *a)
{
	return (__be32 *)a->bytes;
}

static __always_inline void set_ipv4(struct addr *a, __be32 ip)
{
	words(a)[0] = 0;
	words(a)[1] = 0;
	words(a)[2] = bpf_htonl(0xffff);
	words(a)[3] = ip;
}

static __always_inline bool is_ipv4(const struct addr *a)
{
	return !words(a)[0] && !words(a)[1] && words(a)[2] == bpf_htonl(0xffff);
}

/* The unspecified address also leads to the loopback. */
static __always_inline bool is_loopback(const struct addr *a)
{
	const __be32 *w = words(a);

	if (is_ipv4(a))
		return a->bytes[12] == 127 || !w[3];
	return !w[0] && !w[1] && !w[2] && bpf_ntohl(w[3]) <= 1;
}

/* The address must be zero. */
static __always_inline void set_loopback(struct addr *a, bool ipv6)
{
	if (ipv6)
		a->bytes[15] = 1;
	else
		set_ipv4(a, bpf_htonl(INADDR_LOOPBACK));
}

static __always_inline bool same_addr(const struct addr *a, const struct addr *b)
{
	return !((words(a)[0] ^ words(b)[0]) | (words(a)[1] ^ words(b)[1]) | (words(a)[2] ^ words(b)[2]) |
		 (words(a)[3] ^ words(b)[3]));
}

static __always_inline bool is_syn(const struct packet *p)
{
	return p->key.remote.proto == IPPROTO_TCP && (p->flags & (TCP_SYN | TCP_ACK | TCP_RST)) == TCP_SYN;
}

/*
 * Fills p, which must be zero, from the IP packet at off. It fails on what could hide a destination or shift the
 * payload: fragments, IP options, and lengths that disagree. An IPv6 extension header reads as another protocol.
 * The first fragment of an inbound IPv4 packet is read as the packet, if it holds the whole transport header.
 */
static __always_inline bool parse_packet(struct __sk_buff *skb, __u32 off, enum direction dir, struct packet *p)
{
	struct addr *from = dir == OUTBOUND ? &p->key.local : &p->key.remote.addr;
	struct addr *to = dir == OUTBOUND ? &p->key.remote.addr : &p->key.local;
	__u32 end;

	if (skb->protocol == bpf_htons(ETH_P_IP)) {
		struct iphdr ip;

		if (bpf_skb_load_bytes(skb, off, &ip, sizeof(ip)) || ip.ihl != 5 || ip.frag_off & bpf_htons(IP_OFFSET))
			return false;
		if (ip.frag_off & bpf_htons(IP_MORE_FRAGMENTS) &&
		    (dir == OUTBOUND || bpf_ntohs(ip.tot_len) < sizeof(ip) + sizeof(struct tcp_header)))
			return false;
		set_ipv4(from, ip.saddr);
		set_ipv4(to, ip.daddr);
		p->key.remote.proto = ip.protocol;
		end = off + bpf_ntohs(ip.tot_len);
		off += sizeof(ip);
	} else if (skb->protocol == bpf_htons(ETH_P_IPV6)) {
		struct ipv6hdr ip;

		if (bpf_skb_load_bytes(skb, off, &ip, sizeof(ip)))
			return false;
		__builtin_memcpy(from, &ip.saddr, sizeof(*from));
		__builtin_memcpy(to, &ip.daddr, sizeof(*to));
		if (is_ipv4(to) || is_ipv4(from))
			return false; /* It would borrow an IPv4 grant. */
		p->key.remote.proto = ip.nexthdr;
		p->ipv6 = true;
		off += sizeof(ip);
		end = off + bpf_ntohs(ip.payload_len);
	} else {
		return false;
	}
	/* Inbound, the host's stack has trimmed the packet, and a merged one may be longer than the field can say. */
	if (dir == OUTBOUND && end != skb->len)
		return false;

	struct tcp_header l4 = {}; /* UDP's ports are in the same place. */

	if (p->key.remote.proto == IPPROTO_TCP) {
		if (bpf_skb_load_bytes(skb, off, &l4, sizeof(l4)) || l4.words >> 4 < 5)
			return false;
		p->seq = bpf_ntohl(l4.seq);
		p->ack = bpf_ntohl(l4.ack);
		p->flags = l4.flags;
		off += (l4.words >> 4) * 4;
	} else if (p->key.remote.proto == IPPROTO_UDP) {
		if (bpf_skb_load_bytes(skb, off, &l4, sizeof(struct udphdr)))
			return false;
		off += sizeof(struct udphdr);
	} else if (bpf_skb_load_bytes(skb, off, &p->flags, 1)) {
		return false;
	}
	if (off > skb->len)
		return false;
	p->key.local_port = bpf_ntohs(dir == OUTBOUND ? l4.source : l4.dest);
	p->key.remote.port = bpf_ntohs(dir == OUTBOUND ? l4.dest : l4.source);
	p->payload = off;
	p->len = skb->len - off;
	return true;
}

/* Replaces the Ethernet frame that p describes by a bare reset that travels in direction dir. */
static __noinline __attribute__((unused)) bool write_reset(struct __sk_buff *skb, const struct packet *p,
							   enum direction dir, __u32 seq, __u32 ack)
{
	bool out = dir == OUTBOUND;
	struct addr addrs[2] = { out ? p->key.local : p->key.remote.addr, out ? p->key.remote.addr : p->key.local };
	struct tcp_header tcp = {
		.source = bpf_htons(out ? p->key.local_port : p->key.remote.port),
		.dest = bpf_htons(out ? p->key.remote.port : p->key.local_port),
		.seq = bpf_htonl(seq),
		.ack = bpf_htonl(ack),
		.words = 5 << 4,
		.flags = TCP_RST | TCP_ACK,
	};
	__u32 l4 = ETH_HLEN + (p->ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr));

	if (bpf_skb_change_tail(skb, l4 + sizeof(tcp), 0))
		return false;
	if (p->ipv6) {
		struct ipv6hdr ip = {
			.version = 6, .payload_len = bpf_htons(sizeof(tcp)), .nexthdr = IPPROTO_TCP, .hop_limit = 64
		};

		__builtin_memcpy(&ip.saddr, &addrs[0], sizeof(addrs[0]));
		__builtin_memcpy(&ip.daddr, &addrs[1], sizeof(addrs[1]));
		if (bpf_skb_store_bytes(skb, ETH_HLEN, &ip, sizeof(ip), 0))
			return false;
	} else {
		struct iphdr ip = {
			.version = 4, .ihl = 5, .tot_len = bpf_htons(sizeof(ip) + sizeof(tcp)), .ttl = 64,
			.protocol = IPPROTO_TCP,
		};

		ip.saddr = words(&addrs[0])[3];
		ip.daddr = words(&addrs[1])[3];
		__u32 sum = bpf_csum_diff(NULL, 0, (__be32 *)&ip, sizeof(ip), 0);

		sum = (sum & 0xffff) + (sum >> 16);
		ip.check = ~(sum + (sum >> 16));
		if (bpf_skb_store_bytes(skb, ETH_HLEN, &ip, sizeof(ip), 0))
			return false;
	}

	/*
	 * The pseudo-header is added apart from the rest, so that the result is right whether or not a device is to
	 * finish the checksum. The 0xffff in a v4-mapped address adds nothing to a ones' complement sum.
	 */
	__u32 check = l4 + __builtin_offsetof(struct tcp_header, check);
	__u32 pseudo = bpf_csum_diff(NULL, 0, (__be32 *)addrs, sizeof(addrs), bpf_htons(IPPROTO_TCP + sizeof(tcp)));
	__u32 header = bpf_csum_diff(NULL, 0, (__be32 *)&tcp, sizeof(tcp), 0);

	return !bpf_skb_store_bytes(skb, l4, &tcp, sizeof(tcp), 0) &&
	       !bpf_l4_csum_replace(skb, check, 0, pseudo, BPF_F_PSEUDO_HDR) &&
	       !bpf_l4_csum_replace(skb, check, 0, header, 0);
}
