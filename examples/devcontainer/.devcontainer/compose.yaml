services:
  agent:
    image: ${AGENT_IMAGE:-node:22}
    runtime: sbxd
    command: sleep infinity
    environment:
      DATABASE_URL: postgres://postgres@db/postgres
    volumes:
      - ..:/workspace
      - .:/workspace/.devcontainer:ro # so that the agent cannot take the runtime out
    networks: [default, data]
    depends_on: [db]

  # It has no way out, since its only network is internal.
  db:
    image: ${DATABASE_IMAGE:-postgres:17}
    environment:
      POSTGRES_HOST_AUTH_METHOD: trust
    networks: [data]

networks:
  data: {internal: true}
