# What operations share, to be merged into them. Only `paths` and `components` are published.
fragments:
  - &error {$ref: "#/components/responses/Error"}
  - &page {$ref: "#/components/schemas/Page"}
  - &limit {$ref: "#/components/parameters/Limit"}
  - &after {$ref: "#/components/parameters/After"}
  - &order {name: order, in: query, schema: {type: string, enum: [desc, asc], default: desc}}
  - &response_id {name: response_id, in: path, required: true, schema: {type: string}}
  - &conversation_id {name: conversation_id, in: path, required: true, schema: &key {$ref: "#/components/schemas/ConversationId"}}
  - &agent {name: agent, in: query, description: Needed when two agents have a conversation with this id., schema: {type: string}}
  - &text {type: string}
  - &maybe_text {type: [string, "null"]}
  - &item_id {type: string, pattern: "^[!-~]{1,255}$"}
  - &metadata {$ref: "#/components/schemas/Metadata"}
  - &item {$ref: "#/components/schemas/Item"}
  - &input_item {$ref: "#/components/schemas/InputItem"}
  - &content {oneOf: [*text, {type: array, maxItems: 1000, items: {$ref: "#/components/schemas/ContentPart"}}]}
  - &response {schema: {$ref: "#/components/schemas/Response"}}
  - &response_or_stream
    "200":
      description: The response, or with `stream` its events, ending in `[DONE]`.
      content: {application/json: *response, text/event-stream: {}}
    default: *error
  - &conversation
    "200": {description: The conversation., content: {application/json: {schema: {$ref: "#/components/schemas/Conversation"}}}}
    default: *error
  - &items
    "200":
      description: A page of items.
      content: {application/json: {schema: {allOf: [*page], properties: {data: {type: array, items: *item}}}}}
    default: *error
  - &deleted
    "200":
      description: It is deleted.
      content:
        application/json:
          schema: {type: object, required: [id, object, deleted], properties: {id: *text, object: *text, deleted: {const: true}}}
    default: *error

paths:
  /v1/responses:
    post:
      tags: [Responses]
      operationId: createResponse
      summary: Run a turn
      description: Once the agent has started, the answer is a 200, even if its `status` is `failed`.
      parameters:
        - name: x-agent-foundry-call-id
          in: header
          description: Shown to the agent, recorded on the turn, and sent on to registered toolboxes.
          schema: {type: string, pattern: "^[ -~]{1,1024}$"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ResponseRequest"}, example: {input: Hello}}}
      responses: *response_or_stream
  /v1/responses/{response_id}:
    parameters: [*response_id]
    get:
      tags: [Responses]
      operationId: getResponse
      summary: Retrieve a response, or stream a background one
      parameters:
        - {name: stream, in: query, schema: {type: boolean}}
        - {name: starting_after, in: query, description: The last `sequence_number` seen., schema: {type: integer, minimum: -1}}
      responses: *response_or_stream
    delete: {tags: [Responses], operationId: deleteResponse, summary: Delete a response, responses: *deleted}
  /v1/responses/{response_id}/cancel:
    post:
      tags: [Responses]
      operationId: cancelResponse
      summary: Cancel a background response
      parameters: [*response_id]
      responses: {"200": {description: The response., content: {application/json: *response}}, default: *error}
  /v1/responses/{response_id}/input_items:
    get:
      tags: [Responses]
      operationId: listInputItems
      summary: List a response's inherited history and its own input
      parameters: [*response_id, *limit, *order, *after]
      responses: *items
  /v1/conversations:
    get:
      tags: [Conversations]
      operationId: listConversations
      summary: List the caller's conversations by last activity
      parameters: [{<<: *agent, description: Only this agent's.}, *limit, *order, *after]
      responses:
        "200":
          description: A page of conversations.
          content:
            application/json:
              schema:
                allOf: [*page]
                properties: {data: {type: array, items: {$ref: "#/components/schemas/ConversationSummary"}}}
        default: *error
    post:
      tags: [Conversations]
      operationId: createConversation
      summary: Create a conversation
      description: Optional, since a conversation also springs up when a turn first names it.
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {metadata: *metadata, items: {type: array, maxItems: 20, items: *input_item}}}
            example: {metadata: {topic: billing}}
      responses: *conversation
  /v1/conversations/{conversation_id}:
    parameters: [*conversation_id, *agent]
    get: {tags: [Conversations], operationId: getConversation, summary: Retrieve a conversation, responses: *conversation}
    post:
      tags: [Conversations]
      operationId: updateConversation
      summary: Replace a conversation's metadata
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, required: [metadata], properties: {metadata: *metadata}}}}
      responses: *conversation
    delete:
      tags: [Conversations]
      operationId: deleteConversation
      summary: Delete a conversation with its turns, state and checkpoints
      responses: *deleted
  /v1/conversations/{conversation_id}/items:
    parameters: [*conversation_id, *agent]
    get:
      tags: [Conversations]
      operationId: listConversationItems
      summary: List a conversation's items
      parameters: [*limit, *order, *after]
      responses: *items
    post:
      tags: [Conversations]
      operationId: addConversationItems
      summary: Add items without running the agent
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [items]
              properties: {items: {type: array, minItems: 1, maxItems: 20, items: *input_item}}
            example: {items: [{role: user, content: Hello}]}
      responses: *items
  /v1/conversations/{conversation_id}/items/{item_id}:
    parameters: [*conversation_id, {name: item_id, in: path, required: true, schema: *item_id}, *agent]
    get:
      tags: [Conversations]
      operationId: getConversationItem
      summary: Retrieve an item
      responses: {"200": {description: The item., content: {application/json: {schema: *item}}}, default: *error}
    delete: {tags: [Conversations], operationId: deleteConversationItem, summary: Delete an item, responses: *conversation}
  /v1/models:
    get:
      tags: [Models]
      operationId: listModels
      summary: List the agents
      responses:
        "200":
          description: All agents.
          content:
            application/json:
              schema:
                type: object
                required: [object, data]
                properties: {object: {const: list}, data: {type: array, items: &model {$ref: "#/components/schemas/Model"}}}
        default: *error
  /v1/models/{model}:
    get:
      tags: [Models]
      operationId: getModel
      summary: Retrieve an agent
      parameters: [{name: model, in: path, required: true, schema: *text}]
      responses: {"200": {description: The agent., content: {application/json: {schema: *model}}}, default: *error}

components:
  schemas:
    ConversationId: {type: string, pattern: "^[A-Za-z0-9_-]{1,128}$"}
    Metadata:
      type: [object, "null"]
      maxProperties: 16
      propertyNames: {maxLength: 64}
      additionalProperties: {type: string, maxLength: 512}
    ResponseRequest:
      type: object
      description: Unknown keys are ignored, and `null` counts as absent.
      properties:
        model: {type: string, description: An agent's name. An unknown one is a 404 unless the default agent is the only one.}
        agent_reference: {type: object, properties: {name: *text}}
        input: {oneOf: [*text, {type: array, maxItems: 10000, items: *input_item}]}
        instructions: *text
        previous_response_id: {type: string, description: Not together with `conversation`.}
        conversation: {oneOf: [*key, {type: object, required: [id], properties: {id: *key}}]}
        stream: {type: boolean, default: false}
        store: {type: boolean, default: true}
        background: {type: boolean, default: false}
        metadata: *metadata
        tools:
          type: array
          maxItems: 1000
          description: Functions that the client runs. Tools of other types are skipped.
          items:
            type: object
            required: [name]
            properties: {type: {const: function}, name: *text, description: *text, parameters: {type: object}, strict: {type: boolean}}
        tool_choice:
          oneOf:
            - {enum: [none, auto, required]}
            - {type: object, required: [type], properties: {type: {enum: [function, allowed_tools]}, name: *text}}
        text:
          type: object
          properties:
            verbosity: {enum: [low, medium, high]}
            format:
              type: object
              properties: {type: {enum: [text, json_object, json_schema]}, name: *text, schema: {type: object}, strict: {type: boolean}}
        reasoning:
          type: object
          properties:
            effort: {enum: [none, minimal, low, medium, high, xhigh, max]}
            summary: {enum: [auto, concise, detailed]}
        temperature: {type: number, minimum: 0, maximum: 2}
        top_p: {type: number, minimum: 0, maximum: 1}
        presence_penalty: {type: number, minimum: -2, maximum: 2}
        frequency_penalty: {type: number, minimum: -2, maximum: 2}
        top_logprobs: {type: integer, minimum: 0, maximum: 20}
        max_output_tokens: {type: integer, minimum: 1, maximum: 2147483647}
        max_tool_calls: {type: integer, minimum: 0, maximum: 2147483647}
        parallel_tool_calls: {type: boolean}
        truncation: {enum: [auto, disabled]}
        safety_identifier: {type: string, description: Never taken for the user's identity.}
        prompt_cache_key: *text
    InputItem:
      anyOf:
        - title: Message
          type: object
          required: [role, content]
          properties: {type: {const: message}, id: *item_id, role: {enum: [user, assistant, system, developer]}, content: *content}
        - title: Function call
          type: object
          required: [type, call_id, name]
          properties: {type: {const: function_call}, call_id: *item_id, name: *text, arguments: *text}
        - title: Output of a function, or answer to a workflow's question
          type: object
          required: [type, call_id, output]
          properties: {type: {const: function_call_output}, call_id: *item_id, output: *content}
        - title: Decision on an approval
          type: object
          required: [type, approval_request_id, approve]
          properties: {type: {const: mcp_approval_response}, approval_request_id: *item_id, approve: {type: boolean}, reason: *text}
        - title: Reference to a stored item
          type: object
          required: [type, id]
          properties: {type: {const: item_reference}, id: *item_id}
        - title: Replayed output
          type: object
          required: [type]
          properties:
            type: {enum: [reasoning, mcp_call, mcp_approval_request, oauth_consent_request]}
            id: *item_id
            name: *text
            arguments: *text
            output: *text
            approval_request_id: *text
    ContentPart:
      anyOf:
        - {title: Text, type: object, required: [text], properties: {type: {enum: [input_text, output_text]}, text: *text}}
        - {title: Image, type: object, required: [type], properties: {type: {const: input_image}, image_url: *text, file_id: *text}}
        - title: File
          type: object
          required: [type]
          properties: {type: {const: input_file}, filename: *text, file_data: *text, file_url: *text, file_id: *text}
    Item:
      type: object
      description: Its other keys are those of its type in the Responses protocol.
      required: [id, type]
      properties:
        id: *text
        type:
          enum: [message, reasoning, function_call, function_call_output, mcp_call, mcp_approval_request,
                 mcp_approval_response, oauth_consent_request]
    Response:
      type: object
      description: It also repeats the request's options.
      required: [id, object, created_at, completed_at, status, model, output, error, incomplete_details, usage]
      properties:
        id: *text
        object: {const: response}
        created_at: {type: integer}
        completed_at: {type: [integer, "null"]}
        status: {enum: [queued, in_progress, completed, incomplete, failed, cancelled]}
        model: *text
        previous_response_id: *maybe_text
        output: {type: array, items: *item}
        error: {type: [object, "null"], properties: {code: *text, message: *text, cause: *text}}
        incomplete_details: {type: [object, "null"], properties: {reason: *maybe_text}}
        usage:
          type: [object, "null"]
          properties: {input_tokens: {type: integer}, output_tokens: {type: integer}, total_tokens: {type: integer}}
        metadata: *metadata
    Conversation:
      type: object
      required: [id, object, created_at, metadata, agent]
      properties: {id: *key, object: {const: conversation}, created_at: {type: integer}, metadata: *metadata, agent: *maybe_text}
    ConversationSummary:
      allOf: [{$ref: "#/components/schemas/Conversation"}]
      required: [last_active_at, preview, running_response_id, pending_approvals]
      properties:
        last_active_at: {type: integer}
        preview: *text
        running_response_id: *maybe_text
        pending_approvals: {type: array, items: *item}
    Model:
      type: object
      required: [id, object, created, owned_by]
      properties: {id: *text, object: {const: model}, created: {type: integer}, owned_by: *text}
