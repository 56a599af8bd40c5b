AWSTemplateFormatVersion: "2010-09-09"
Description: Sponge, an Apache Beam runner. One VM for the service, and the functions and VMs that it scales to.

Metadata:
  cfn-lint:
    config:
      # It takes the empty default of FunctionSubnetIds for a subnet, though that is used only with VpcId.
      ignore_checks: [W1033]

Parameters:
  BucketName:
    Type: String
    Description: A bucket in this region. It has the release, and gets the jobs and their checkpoints in store/.
  Release:
    Type: String
    AllowedPattern: "[A-Za-z0-9_./-]*[A-Za-z0-9]"
    Description: The folder in that bucket with what `beam-sponge aws release` has made. Use a new one for each.
  PythonImageUri:
    Type: String
    Default: ""
    Description: An image from python.Dockerfile, in this region's ECR. Empty for no Python function.
  JavaImageUri:
    Type: String
    Default: ""
    Description: An image from java.Dockerfile, in this region's ECR. Empty for no Java function.
  Architecture:
    Type: String
    Default: x86_64
    AllowedValues: [x86_64, arm64]
    Description: That of the release, the images, the AMI and the instance types.
  MemoryMb:
    Type: Number
    Default: 1769
    MinValue: 512
    MaxValue: 10240
    Description: Each function's memory. 1769 buys one vCPU.
  StorageMb:
    Type: Number
    Default: 2048
    MinValue: 512
    MaxValue: 10240
    Description: Each function's /tmp, for a job's staged files and installed packages.
  VmImageId:
    Type: AWS::EC2::Image::Id
    Description: An AMI of Amazon Linux 2023.
  VmType:
    Type: String
    Default: ""
    Description: That of the service's VM. Empty for m7i.large, or m7g.large on arm64.
  WorkerImageId:
    Type: String
    Default: ""
    Description: An AMI on which vm-setup.sh has already run, so that workers start sooner. Empty for VmImageId.
  WorkerType:
    Type: String
    Default: ""
    Description: Empty for m7i.xlarge, or m7g.xlarge on arm64.
  WorkerSlots:
    Type: Number
    Default: 4
    MinValue: 1
    Description: The vCPUs of that type.
  WorkerPrice:
    Type: Number
    Default: 0.2016
    Description: The dollars that an hour of it costs.
  WorkerMarket:
    Type: String
    Default: on-demand
    AllowedValues: [on-demand, spot]
  PipelinePolicyArn:
    Type: String
    Default: ""
    Description: A managed policy with what your pipelines need. The service, the workers and the functions all get it.
  PipelineSecurityGroupIds:
    Type: String
    Default: ""
    Description: Security groups, with commas, that your databases and brokers admit. All three get them too.
  Zone:
    Type: String
    Default: ""
    Description: In a VPC that the stack makes, the zone of the service and the functions, and the first for workers.
  SecondZone:
    Type: String
    Default: ""
    Description: Where workers start if that has no capacity. It may be the same.
  ThirdZone:
    Type: String
    Default: ""
    Description: Where they start if that has none either.
  Nat:
    Type: String
    Default: "false"
    AllowedValues: ["false", "true"]
    Description: Whether functions in that VPC reach the internet and all of AWS's APIs. Otherwise they reach S3 alone.
  VpcId:
    Type: String
    Default: ""
    Description: A VPC of your own, whose routes and endpoints are yours to set. Empty for a new one.
  VmSubnetIds:
    Type: String
    Default: ""
    Description: Subnets of it, with commas, that reach AWS's APIs. The service is in the first, and workers in any.
  FunctionSubnetIds:
    Type: String
    Default: ""
    Description: Subnets of it for the functions. Traffic to a VM in another zone is billed.

Rules:
  SomeFunction:
    Assertions:
      - Assert: !Or
          - !Not [!Equals [!Ref PythonImageUri, ""]]
          - !Not [!Equals [!Ref JavaImageUri, ""]]
        AssertDescription: Give PythonImageUri, JavaImageUri or both.
  ZonesOrSubnets:
    Assertions:
      - Assert: !Or
          - !And
            - !Equals [!Ref VpcId, ""]
            - !Not [!Equals [!Ref Zone, ""]]
            - !Not [!Equals [!Ref SecondZone, ""]]
            - !Not [!Equals [!Ref ThirdZone, ""]]
          - !And
            - !Not [!Equals [!Ref VpcId, ""]]
            - !Not [!Equals [!Ref VmSubnetIds, ""]]
            - !Not [!Equals [!Ref FunctionSubnetIds, ""]]
            - !Equals [!Ref Nat, "false"]
        AssertDescription: Give the three zones, or else VpcId and its subnets, and no Nat.

Conditions:
  MakesVpc: !Equals [!Ref VpcId, ""]
  HasNat: !And [!Equals [!Ref Nat, "true"], !Equals [!Ref VpcId, ""]]
  IsArm: !Equals [!Ref Architecture, arm64]
  HasVmType: !Not [!Equals [!Ref VmType, ""]]
  HasWorkerType: !Not [!Equals [!Ref WorkerType, ""]]
  HasWorkerImage: !Not [!Equals [!Ref WorkerImageId, ""]]
  UsesSpot: !Equals [!Ref WorkerMarket, spot]
  HasPython: !Not [!Equals [!Ref PythonImageUri, ""]]
  HasJava: !Not [!Equals [!Ref JavaImageUri, ""]]
  HasPipelinePolicy: !Not [!Equals [!Ref PipelinePolicyArn, ""]]
  HasPipelineGroups: !Not [!Equals [!Ref PipelineSecurityGroupIds, ""]]

Resources:
  # The network. VMs have public addresses, which cost far less than NAT, and no security group admits the internet.

  Vpc:
    Type: AWS::EC2::VPC
    Condition: MakesVpc
    Properties:
      CidrBlock: 10.80.0.0/16
      EnableDnsHostnames: true
      Tags:
        - Key: Name
          Value: !Ref AWS::StackName

  Internet:
    Type: AWS::EC2::InternetGateway
    Condition: MakesVpc

  InternetAttachment:
    Type: AWS::EC2::VPCGatewayAttachment
    Condition: MakesVpc
    Properties:
      VpcId: !Ref Vpc
      InternetGatewayId: !Ref Internet

  VmRoutes:
    Type: AWS::EC2::RouteTable
    Condition: MakesVpc
    Properties:
      VpcId: !Ref Vpc

  VmsToInternet:
    Type: AWS::EC2::Route
    Condition: MakesVpc
    DependsOn: InternetAttachment
    Properties:
      RouteTableId: !Ref VmRoutes
      DestinationCidrBlock: 0.0.0.0/0
      GatewayId: !Ref Internet

  VmSubnet:
    Type: AWS::EC2::Subnet
    Condition: MakesVpc
    Properties:
      VpcId: !Ref Vpc
      AvailabilityZone: !Ref Zone
      CidrBlock: 10.80.0.0/20
      MapPublicIpOnLaunch: true

  VmSubnetRoutes:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Condition: MakesVpc
    Properties:
      SubnetId: !Ref VmSubnet
      RouteTableId: !Ref VmRoutes

  SecondSubnet:
    Type: AWS::EC2::Subnet
    Condition: MakesVpc
    Properties:
      VpcId: !Ref Vpc
      AvailabilityZone: !Ref SecondZone
      CidrBlock: 10.80.16.0/20
      MapPublicIpOnLaunch: true

  SecondSubnetRoutes:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Condition: MakesVpc
    Properties:
      SubnetId: !Ref SecondSubnet
      RouteTableId: !Ref VmRoutes

  ThirdSubnet:
    Type: AWS::EC2::Subnet
    Condition: MakesVpc
    Properties:
      VpcId: !Ref Vpc
      AvailabilityZone: !Ref ThirdZone
      CidrBlock: 10.80.32.0/20
      MapPublicIpOnLaunch: true

  ThirdSubnetRoutes:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Condition: MakesVpc
    Properties:
      SubnetId: !Ref ThirdSubnet
      RouteTableId: !Ref VmRoutes

  FunctionSubnet:
    Type: AWS::EC2::Subnet
    Condition: MakesVpc
    Properties:
      VpcId: !Ref Vpc
      AvailabilityZone: !Ref Zone
      CidrBlock: 10.80.48.0/20

  FunctionRoutes:
    Type: AWS::EC2::RouteTable
    Condition: MakesVpc
    Properties:
      VpcId: !Ref Vpc

  FunctionSubnetRoutes:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Condition: MakesVpc
    Properties:
      SubnetId: !Ref FunctionSubnet
      RouteTableId: !Ref FunctionRoutes

  S3Endpoint:
    Type: AWS::EC2::VPCEndpoint
    Condition: MakesVpc
    Properties:
      VpcId: !Ref Vpc
      VpcEndpointType: Gateway
      ServiceName: !Sub com.amazonaws.${AWS::Region}.s3
      RouteTableIds: [!Ref VmRoutes, !Ref FunctionRoutes]

  NatAddress:
    Type: AWS::EC2::EIP
    Condition: HasNat
    DependsOn: InternetAttachment
    Properties:
      Domain: vpc

  NatGateway:
    Type: AWS::EC2::NatGateway
    Condition: HasNat
    Properties:
      AllocationId: !GetAtt NatAddress.AllocationId
      SubnetId: !Ref VmSubnet

  FunctionsToInternet:
    Type: AWS::EC2::Route
    Condition: HasNat
    Properties:
      RouteTableId: !Ref FunctionRoutes
      DestinationCidrBlock: 0.0.0.0/0
      NatGatewayId: !Ref NatGateway

  FunctionGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Sponge functions, which accept no connections
      VpcId: !If [MakesVpc, !Ref Vpc, !Ref VpcId]

  # The job port has no authentication. It stays on loopback, and is reached through Session Manager.
  VmGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The Sponge VM, which only its functions and workers may dial
      VpcId: !If [MakesVpc, !Ref Vpc, !Ref VpcId]
      SecurityGroupIngress:
        # For `doctor`, beside the running service.
        - IpProtocol: tcp
          FromPort: 8096
          ToPort: 8096
          SourceSecurityGroupId: !GetAtt FunctionGroup.GroupId
        - IpProtocol: tcp
          FromPort: 8098
          ToPort: 8098
          SourceSecurityGroupId: !GetAtt FunctionGroup.GroupId
        - IpProtocol: tcp
          FromPort: 8097
          ToPort: 8097
          SourceSecurityGroupId: !GetAtt WorkerGroup.GroupId

  WorkerGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Sponge workers, which only their service, its functions and each other may dial
      VpcId: !If [MakesVpc, !Ref Vpc, !Ref VpcId]

  # A worker listens on a free port.
  ServiceToWorkers:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: !GetAtt WorkerGroup.GroupId
      IpProtocol: tcp
      FromPort: 32768
      ToPort: 60999
      SourceSecurityGroupId: !GetAtt VmGroup.GroupId

  WorkersToWorkers:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: !GetAtt WorkerGroup.GroupId
      IpProtocol: tcp
      FromPort: 32768
      ToPort: 60999
      SourceSecurityGroupId: !GetAtt WorkerGroup.GroupId

  FunctionsToWorkers:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: !GetAtt WorkerGroup.GroupId
      IpProtocol: tcp
      FromPort: 32768
      ToPort: 60999
      SourceSecurityGroupId: !GetAtt FunctionGroup.GroupId

  # The workers.

  VmLogs:
    Type: AWS::Logs::LogGroup
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      LogGroupName: !Sub /sponge/${AWS::StackName}
      RetentionInDays: 14

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: ec2.amazonaws.com
            Action: sts:AssumeRole
      ManagedPolicyArns: !If [HasPipelinePolicy, [!Ref PipelinePolicyArn], !Ref AWS::NoValue]
      Policies:
        - PolicyName: worker
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: InstallTheRelease
                Effect: Allow
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${BucketName}/${Release}/*
              - Sid: WriteLogs
                Effect: Allow
                Action: [logs:CreateLogStream, logs:DescribeLogStreams, logs:PutLogEvents]
                Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:${VmLogs}:*
              - Sid: ListTheReleaseAndTheCheckpoints
                Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${BucketName}
                Condition:
                  StringLike:
                    s3:prefix:
                      - !Sub ${Release}/*
                      - store/jobs/*/manifests/*
              # Only the service reads a job's record, writes manifests and removes anything.
              - Sid: ReadTheCheckpoints
                Effect: Allow
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${BucketName}/store/jobs/*/manifests/*
              - Sid: KeepTheirState
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource: !Sub arn:${AWS::Partition}:s3:::${BucketName}/store/jobs/*/state/*

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref WorkerRole]

  # The service uses its latest version, and adds the subnet, the user data, the tags, and that a shutdown terminates.
  WorkerTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: !Sub ${AWS::StackName}-worker
      LaunchTemplateData:
        ImageId: !If [HasWorkerImage, !Ref WorkerImageId, !Ref VmImageId]
        InstanceType: !If [HasWorkerType, !Ref WorkerType, !If [IsArm, m7g.xlarge, m7i.xlarge]]
        InstanceMarketOptions: !If [UsesSpot, {MarketType: spot}, !Ref AWS::NoValue]
        IamInstanceProfile:
          Arn: !GetAtt WorkerProfile.Arn
        SecurityGroupIds: !If
          - HasPipelineGroups
          - !Split [",", !Sub "${WorkerGroup.GroupId},${PipelineSecurityGroupIds}"]
          - [!GetAtt WorkerGroup.GroupId]
        MetadataOptions:
          HttpTokens: required
          HttpPutResponseHopLimit: 1
        BlockDeviceMappings:
          - DeviceName: /dev/xvda
            Ebs:
              VolumeType: gp3
              VolumeSize: 100
              Encrypted: true
              DeleteOnTermination: true

  # The functions.

  FunctionRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: lambda.amazonaws.com
            Action: sts:AssumeRole
      ManagedPolicyArns: !If [HasPipelinePolicy, [!Ref PipelinePolicyArn], !Ref AWS::NoValue]
      Policies:
        - PolicyName: function
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: WriteLogs
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource:
                  - !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/lambda/${AWS::StackName}-python:*
                  - !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/lambda/${AWS::StackName}-java:*
              - Sid: LambdaJoinsTheVpc
                Effect: Allow
                Action:
                  - ec2:AssignPrivateIpAddresses
                  - ec2:CreateNetworkInterface
                  - ec2:DeleteNetworkInterface
                  - ec2:DescribeNetworkInterfaces
                  - ec2:DescribeSubnets
                  - ec2:UnassignPrivateIpAddresses
                Resource: "*"
              # Only requests from inside a function have this key, so Lambda itself keeps the rights above.
              - Sid: JobsLeaveTheVpcAlone
                Effect: Deny
                Action:
                  - ec2:AssignPrivateIpAddresses
                  - ec2:CreateNetworkInterface
                  - ec2:DeleteNetworkInterface
                  - ec2:DescribeNetworkInterfaces
                  - ec2:DescribeSubnets
                  - ec2:UnassignPrivateIpAddresses
                Resource: "*"
                Condition:
                  ArnEquals:
                    lambda:SourceFunctionArn:
                      - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-python
                      - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-java

  PythonLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasPython
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-python
      RetentionInDays: 14

  PythonFunction:
    Type: AWS::Lambda::Function
    Condition: HasPython
    Properties:
      FunctionName: !Sub ${AWS::StackName}-python
      PackageType: Image
      Code:
        ImageUri: !Ref PythonImageUri
      Architectures: [!Ref Architecture]
      MemorySize: !Ref MemoryMb
      EphemeralStorage:
        Size: !Ref StorageMb
      Timeout: 900
      Role: !GetAtt FunctionRole.Arn
      LoggingConfig:
        LogGroup: !Ref PythonLogs
      VpcConfig:
        SubnetIds: !If [MakesVpc, [!Ref FunctionSubnet], !Split [",", !Ref FunctionSubnetIds]]
        SecurityGroupIds: !If
          - HasPipelineGroups
          - !Split [",", !Sub "${FunctionGroup.GroupId},${PipelineSecurityGroupIds}"]
          - [!GetAtt FunctionGroup.GroupId]

  JavaLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasJava
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}-java
      RetentionInDays: 14

  JavaFunction:
    Type: AWS::Lambda::Function
    Condition: HasJava
    Properties:
      FunctionName: !Sub ${AWS::StackName}-java
      PackageType: Image
      Code:
        ImageUri: !Ref JavaImageUri
      Architectures: [!Ref Architecture]
      MemorySize: !Ref MemoryMb
      EphemeralStorage:
        Size: !Ref StorageMb
      Timeout: 900
      Role: !GetAtt FunctionRole.Arn
      LoggingConfig:
        LogGroup: !Ref JavaLogs
      VpcConfig:
        SubnetIds: !If [MakesVpc, [!Ref FunctionSubnet], !Split [",", !Ref FunctionSubnetIds]]
        SecurityGroupIds: !If
          - HasPipelineGroups
          - !Split [",", !Sub "${FunctionGroup.GroupId},${PipelineSecurityGroupIds}"]
          - [!GetAtt FunctionGroup.GroupId]

  # The service.

  VmRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: ec2.amazonaws.com
            Action: sts:AssumeRole
      ManagedPolicyArns: !If [HasPipelinePolicy, [!Ref PipelinePolicyArn], !Ref AWS::NoValue]
      Policies:
        - PolicyName: service
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: InstallTheRelease
                Effect: Allow
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${BucketName}/${Release}/*
              - Sid: WriteLogs
                Effect: Allow
                Action: [logs:CreateLogStream, logs:DescribeLogStreams, logs:PutLogEvents]
                Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:${VmLogs}:*
              - Sid: SayWhyItsBootHasFailed
                Effect: Allow
                Action: s3:PutObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${BucketName}/${Release}/boot-failure.log
              - Sid: SayThatItHasBooted
                Effect: Allow
                Action: cloudformation:SignalResource
                Resource: !Ref AWS::StackId
              - Sid: KeepTheClusterKey
                Effect: Allow
                Action: [ssm:GetParameter, ssm:PutParameter]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/sponge/${AWS::StackName}/cluster-key
              - Sid: ListTheBucket
                Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${BucketName}
              - Sid: KeepTheStore
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource: !Sub arn:${AWS::Partition}:s3:::${BucketName}/store/*
              - Sid: UseTheFunctions
                Effect: Allow
                Action: [lambda:InvokeFunction, lambda:GetFunctionConfiguration]
                Resource:
                  - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-python
                  - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-java
              - Sid: FindWorkersAndReadQuotas
                Effect: Allow
                Action:
                  - ec2:DescribeInstances
                  - ec2:DescribeLaunchTemplateVersions
                  - lambda:GetAccountSettings
                  - servicequotas:GetServiceQuota
                Resource: "*"
              - Sid: StartWorkersFromTheirTemplate
                Effect: Allow
                Action: ec2:RunInstances
                Resource:
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/${WorkerTemplate}
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:spot-instances-request/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:subnet/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*
                Condition:
                  ArnEquals:
                    ec2:LaunchTemplate: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/${WorkerTemplate}
              - Sid: WithNoOtherImageOrGroupThanItNames
                Effect: Allow
                Action: ec2:RunInstances
                Resource:
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:image/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:security-group/*
                Condition:
                  ArnEquals:
                    ec2:LaunchTemplate: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/${WorkerTemplate}
                  Bool:
                    ec2:IsLaunchTemplateResource: "true"
              - Sid: GiveThemTheirRole
                Effect: Allow
                Action: iam:PassRole
                Resource: !GetAtt WorkerRole.Arn
              - Sid: TagThem
                Effect: Allow
                Action: ec2:CreateTags
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringEquals:
                    ec2:CreateAction: RunInstances
                    aws:RequestTag/sponge:cluster: !Ref AWS::StackName
              - Sid: EndThem
                Effect: Allow
                Action: ec2:TerminateInstances
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringEquals:
                    aws:ResourceTag/sponge:cluster: !Ref AWS::StackName
              - Sid: SessionManager
                Effect: Allow
                Action:
                  - ssm:UpdateInstanceInformation
                  - ssmmessages:CreateControlChannel
                  - ssmmessages:CreateDataChannel
                  - ssmmessages:OpenControlChannel
                  - ssmmessages:OpenDataChannel
                Resource: "*"

  VmProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref VmRole]

  VmTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: !Sub ${AWS::StackName}-service
      LaunchTemplateData:
        ImageId: !Ref VmImageId
        InstanceType: !If [HasVmType, !Ref VmType, !If [IsArm, m7g.large, m7i.large]]
        IamInstanceProfile:
          Arn: !GetAtt VmProfile.Arn
        SecurityGroupIds: !If
          - HasPipelineGroups
          - !Split [",", !Sub "${VmGroup.GroupId},${PipelineSecurityGroupIds}"]
          - [!GetAtt VmGroup.GroupId]
        MetadataOptions:
          HttpTokens: required
          HttpPutResponseHopLimit: 1
        BlockDeviceMappings:
          - DeviceName: /dev/xvda
            Ebs:
              VolumeType: gp3
              VolumeSize: 30
              Encrypted: true
              DeleteOnTermination: true
        UserData:
          Fn::Base64: !Sub
            - |
              #!/bin/sh
              export AWS_REGION=${AWS::Region} AWS_DEFAULT_REGION=${AWS::Region}
              instance=$(ec2-metadata --instance-id | cut -d ' ' -f 2)
              address=$(ec2-metadata --local-ipv4 | cut -d ' ' -f 2)
              mkdir -p /etc/beam-sponge
              cd /etc/beam-sponge

              # Each worker runs this too.
              cat >vm-setup.sh <<'END'
              export RELEASE=s3://${BucketName}/${Release} LOG_GROUP=${VmLogs}
              aws s3 cp --only-show-errors "$RELEASE/vm-setup.sh" /root/vm-setup.sh
              sh -e /root/vm-setup.sh
              END

              cat >service.toml <<END
              store = "s3://${BucketName}/store"
              lambda-function = [${PythonFunctionName}${JavaFunctionName}]
              function-listen = "$address:8098"
              worker-listen = "$address:8097"
              cluster-key = "/etc/beam-sponge/key"
              cluster-name = "${AWS::StackName}"
              ec2-template = "${AWS::StackName}-worker"
              ec2-subnet = ["${WorkerSubnets}"]
              vm-setup = "/etc/beam-sponge/vm-setup.sh"
              vm-slots = ${WorkerSlots}
              vm-price = ${WorkerPrice}
              END

              cat >/usr/local/bin/beam-sponge-doctor <<END
              #!/bin/sh
              exec /usr/local/bin/beam-sponge doctor --config /etc/beam-sponge/service.toml --function-listen $address:8096 "\$@"
              END
              chmod 755 /usr/local/bin/beam-sponge-doctor

              # CloudFormation refuses this from a VM that has replaced a lost one, since it waits for none.
              signal() {
                  aws cloudformation signal-resource --stack-name ${AWS::StackName} --logical-resource-id Service \
                      --unique-id "$instance" --status "$1" || true
              }
              if sh -e vm-setup.sh && sh -e /opt/sponge-release/service-setup.sh /sponge/${AWS::StackName}/cluster-key; then
                  signal SUCCESS
              else
                  tail -n 40 /var/log/cloud-init-output.log /var/log/beam-sponge.log |
                      aws s3 cp - s3://${BucketName}/${Release}/boot-failure.log
                  signal FAILURE
                  poweroff
              fi
            - PythonFunctionName: !If [HasPython, !Sub '"${PythonFunction}",', ""]
              JavaFunctionName: !If [HasJava, !Sub '"${JavaFunction}",', ""]
              WorkerSubnets: !Join
                - '", "'
                - !If [MakesVpc, [!Ref VmSubnet, !Ref SecondSubnet, !Ref ThirdSubnet], !Split [",", !Ref VmSubnetIds]]

  # A VM that is lost or stops is replaced. An update ends the old one first, which makes its last checkpoints.
  Service:
    Type: AWS::AutoScaling::AutoScalingGroup
    # The VM needs its routes from its boot until it has stopped. DependsOn can name no resource that may be absent.
    Metadata:
      After: !If [MakesVpc, [!Ref VmsToInternet, !Ref VmSubnetRoutes, !Ref S3Endpoint], []]
    CreationPolicy:
      ResourceSignal:
        Timeout: PT15M
    UpdatePolicy:
      AutoScalingRollingUpdate:
        MinInstancesInService: 0
        WaitOnResourceSignals: true
        PauseTime: PT15M
        SuspendProcesses: [HealthCheck, ReplaceUnhealthy, AZRebalance]
    Properties:
      AutoScalingGroupName: !Ref AWS::StackName
      MinSize: "1"
      MaxSize: "1"
      VPCZoneIdentifier:
        - !If [MakesVpc, !Ref VmSubnet, !Select [0, !Split [",", !Ref VmSubnetIds]]]
      LaunchTemplate:
        LaunchTemplateId: !Ref VmTemplate
        Version: !GetAtt VmTemplate.LatestVersionNumber
      Tags:
        - Key: Name
          Value: !Ref AWS::StackName
          PropagateAtLaunch: true
        - Key: sponge:service
          Value: !Ref AWS::StackName
          PropagateAtLaunch: true

Outputs:
  Store:
    Description: Where the jobs and their checkpoints are.
    Value: !Sub s3://${BucketName}/store
  LogGroup:
    Description: That of the service and the workers.
    Value: !Ref VmLogs
  ConnectCommand:
    Description: On your machine, makes the service answer at localhost:8099.
    Value: !Sub beam-sponge aws connect --name ${AWS::StackName} --region ${AWS::Region}
  DoctorCommand:
    Description: On your machine, checks the set-up.
    Value: !Sub beam-sponge aws doctor --name ${AWS::StackName} --region ${AWS::Region}
